//! What the standard library would bring: an allocator, a panic handler and output.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::{c_int, c_void};
use core::fmt::{self, Write};
use core::panic::PanicInfo;

#[link(name = "c")]
unsafe extern "C" {
    safe fn abort() -> !;
    safe fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
    fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize;
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: `aligned_alloc` returns null, or memory of that size and alignment that nobody else has.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let alignment = layout.align().max(size_of::<usize>());
        aligned_alloc(alignment, layout.size().next_multiple_of(alignment)).cast()
    }

    unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
        // SAFETY: the caller had it from `alloc`, and does not use it again.
        unsafe { free(memory.cast()) }
    }
}

/// The standard library has a handler too, so this does not compile if any crate links it.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    print(2, format_args!("{info}\n"));
    abort()
}

// Linux's `alloc` comes compiled for unwinding, and names these two. Nothing here unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[unsafe(no_mangle)]
extern "C" fn _Unwind_Resume() -> ! {
    abort()
}

pub fn print(descriptor: c_int, text: fmt::Arguments<'_>) {
    if Output(descriptor).write_fmt(text).is_err() {
        abort();
    }
}

struct Output(c_int);

impl Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the call only reads, and no more than `text`.
        let written = unsafe { write(self.0, text.as_ptr().cast(), text.len()) };
        if usize::try_from(written) == Ok(text.len()) { Ok(()) } else { Err(fmt::Error) }
    }
}
