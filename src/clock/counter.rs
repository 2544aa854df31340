//! The CPU's counter, and the evidence on which it is trusted.

#![allow(unsafe_code)]

pub(super) use arch::{is_trusted, ordered_read, read, stated_hertz};

/// Whether this build can read a counter that another process on the machine reads.
pub(super) const IS_READABLE: bool = true;

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid, _mm_lfence};
    use std::hint::assert_unchecked;

    /// The CPU may read it a little before earlier loads have finished.
    #[inline(always)]
    pub fn read() -> u64 {
        let (low, high): (u64, u64);
        // Not `_rdtsc`, which hides the two halves that `scaled` multiplies apart.
        // SAFETY: every x86-64 CPU has RDTSC. It touches no memory, and clears both registers' upper halves.
        unsafe {
            asm!("rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags));
            assert_unchecked(low >> 32 == 0 && high >> 32 == 0);
        }
        high << 32 | low
    }

    /// Read after all earlier loads. Linux orders its own reads this way.
    #[inline(always)]
    pub fn ordered_read() -> u64 {
        // SAFETY: SSE2 is part of x86-64, and LFENCE only waits.
        unsafe { _mm_lfence() };
        read()
    }

    pub fn stated_hertz() -> Option<u64> {
        None
    }

    /// Only the OS can tell that all cores agree. Windows does not say.
    pub fn is_trusted() -> bool {
        if cfg!(target_os = "linux") {
            let list = |name| {
                let path = format!("/sys/devices/system/clocksource/clocksource0/{name}");
                std::fs::read_to_string(path).unwrap_or_default()
            };
            let (current, available) = (list("current_clocksource"), list("available_clocksource"));
            linux_vouches(&current, &available, is_invariant())
        } else {
            // Its `mach_absolute_time` is this counter, with one base for all cores.
            cfg!(target_os = "macos") && is_invariant()
        }
    }

    /// Linux drops `tsc` from the available sources once it has found it unstable. A guest may prefer
    /// its hypervisor's clock all the same, since that survives a migration.
    fn linux_vouches(current: &str, available: &str, is_invariant: bool) -> bool {
        match current.trim() {
            "tsc" => true,
            "kvm-clock" | "hyperv_clocksource_tsc_page" | "xen" => {
                is_invariant && available.split_whitespace().any(|name| name == "tsc")
            }
            _ => false,
        }
    }

    /// Whether the CPU, or the hypervisor for it, promises one rate in every power state.
    #[allow(unused_unsafe, reason = "`__cpuid` is safe in later versions of Rust")]
    fn is_invariant() -> bool {
        const POWER_MANAGEMENT: u32 = 0x8000_0007;
        // SAFETY: every x86-64 CPU has CPUID, and the first leaf says whether it has the second.
        unsafe {
            __cpuid(0x8000_0000).eax >= POWER_MANAGEMENT
                && __cpuid(POWER_MANAGEMENT).edx & (1 << 8) != 0
        }
    }

    #[test]
    fn a_guest_trusts_an_invariant_counter_that_its_kernel_still_lists() {
        assert!(linux_vouches("tsc\n", "tsc hpet acpi_pm \n", false));
        for guest in ["kvm-clock\n", "hyperv_clocksource_tsc_page\n", "xen\n"] {
            assert!(linux_vouches(guest, "xen tsc acpi_pm \n", true));
            assert!(!linux_vouches(guest, "xen tsc acpi_pm \n", false));
            assert!(!linux_vouches(guest, "hyperv_clocksource_tsc_page tsc-early \n", true));
        }
        assert!(!linux_vouches("hpet\n", "tsc hpet \n", true));
        assert!(!linux_vouches("", "", true));
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    /// The CPU may read it a little before earlier loads have finished.
    #[inline(always)]
    pub fn read() -> u64 {
        let count;
        // SAFETY: it changes nothing, and runs only where `is_trusted` says that programs may read it.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
        count
    }

    /// Read after all earlier loads.
    #[inline(always)]
    pub fn ordered_read() -> u64 {
        // SAFETY: barriers only wait: the first for the loads, the second for the first.
        unsafe { asm!("dsb ishld", "isb", options(nostack, preserves_flags)) };
        read()
    }

    pub fn stated_hertz() -> Option<u64> {
        let hertz: u64;
        // SAFETY: as in `read`. The same switch opens both registers to programs.
        unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nostack, preserves_flags)) };
        Some(hertz)
    }

    /// The architecture gives all cores one steady counter, and these systems let programs read it.
    pub fn is_trusted() -> bool {
        cfg!(any(target_os = "linux", target_os = "macos"))
    }
}
