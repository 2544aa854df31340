//! Forked children, and words that they share with the test.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

/// Runs the test of that name in a process of its own, whose children then inherit nobody else's
/// locks and files.
pub fn alone(name: &str, test: impl FnOnce()) {
    if std::env::var_os("RATECELL_TEST_IS_ALONE").is_some() {
        return test();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", name, "--nocapture"]).env("RATECELL_TEST_IS_ALONE", "1");
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("ok. 1 passed"), "{said}");
    print!("{said}");
}

/// Zeros that children forked later share.
pub fn shared_words(count: usize) -> &'static [AtomicU64] {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, zeroed, aligned and large enough, and is never unmapped.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), count * 8, access, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        std::slice::from_raw_parts(start.cast(), count)
    }
}

pub fn become_user(id: u32) {
    // SAFETY: the calls touch no memory.
    assert_eq!(unsafe { [libc::setgid(id), libc::setuid(id)] }, [0; 2]);
}

/// Covers `/proc` with an empty directory, for this process and its children alone.
pub fn hide_proc() {
    let (none, private) = (std::ptr::null(), libc::MS_REC | libc::MS_PRIVATE);
    // SAFETY: the strings end in a zero. Each call is made only if the one before has succeeded.
    unsafe {
        assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0);
        assert_eq!(libc::mount(none, c"/".as_ptr(), none, private, none.cast()), 0);
        assert_eq!(libc::mount(none, c"/proc".as_ptr(), c"tmpfs".as_ptr(), 0, none.cast()), 0);
    }
}

#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "the children make no progress");
        std::thread::sleep(Duration::from_micros(20));
    }
}

/// Killed with `SIGKILL` when it is dropped, or when the test dies.
pub struct Child(Option<libc::pid_t>);

impl Child {
    pub fn fork(work: impl FnOnce()) -> Self {
        // SAFETY: under `alone`, no other thread holds a lock. The child never returns from here.
        unsafe {
            let id = libc::fork();
            assert!(id >= 0);
            if id == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
            }
            Self(Some(id))
        }
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the id is our own child's, and has not been waited for.
        self.0.inspect(|&id| assert_eq!(unsafe { libc::kill(id, signal) }, 0));
    }

    fn wait(&mut self, options: i32) -> i32 {
        let (id, mut status) = (self.0.take().unwrap(), 0);
        // SAFETY: the call writes only to `status`.
        assert_eq!(unsafe { libc::waitpid(id, &raw mut status, options) }, id);
        self.0 = libc::WIFSTOPPED(status).then_some(id);
        status
    }

    /// Returns once it has stopped.
    pub fn stop(&mut self) {
        self.signal(libc::SIGSTOP);
        assert!(libc::WIFSTOPPED(self.wait(libc::WUNTRACED)), "a child has failed");
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    pub fn finish(mut self) {
        assert_eq!(self.wait(0), 0, "a child has failed");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.signal(libc::SIGKILL);
            let status = self.wait(0);
            let was_killed = libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGKILL;
            assert!(was_killed || std::thread::panicking(), "a child has failed");
        }
    }
}
