//! The executor's end of the socket and the shared memory that connect it to its worker.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, RawFd},
        unix::net::UnixStream,
    },
    sync::OnceLock,
};

use blockx_common::Result;
use blockx_ipc::{
    frames::{FromExecutor, ToExecutor, read_frame, write_frame},
    shared_memory::SharedMemory,
};
use memmap2::MmapRaw;
use pyo3::{prelude::*, types::PyString};

/// `EX_SOFTWARE` in `sysexits.h`.
const INTERNAL_ERROR_EXIT_CODE: i32 = 70;

static SHARED_MEMORY_MAPPING: OnceLock<MmapRaw> = OnceLock::new();

/// Returns `None` until [`Channel::open`] has mapped the memory.
fn get_shared_memory() -> Option<&'static SharedMemory> {
    let mapping = SHARED_MEMORY_MAPPING.get()?;
    // SAFETY: the mapping is page-aligned, is at least as long as a `SharedMemory`, and is never unmapped. Every bit
    // pattern is a valid `SharedMemory`, and its interior mutability allows the worker to change it.
    Some(unsafe { &*mapping.as_ptr().cast() })
}

pub struct Channel {
    socket: UnixStream,
    pub shared_memory: &'static SharedMemory,
}

impl Channel {
    /// Takes the socket from stdin and the shared memory from stdout, and redirects both descriptors to `/dev/null`.
    pub fn open() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mapping = MmapRaw::map_raw(&io::stdout())?;
        if mapping.len() < size_of::<SharedMemory>() {
            return Err(io::Error::other(
                "stdout is not shared memory; an executor must be started by a BlockX worker",
            ));
        }
        SHARED_MEMORY_MAPPING.get_or_init(|| mapping);
        let null_device = File::options().read(true).write(true).open("/dev/null")?;
        for standard_fd in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            // SAFETY: both descriptors are open, and no Rust value owns `standard_fd`.
            if unsafe { libc::dup2(null_device.as_raw_fd(), standard_fd) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        // A service manager sends these signals to every process of a worker. Only the worker decides which calls
        // finish.
        for signal in [libc::SIGTERM, libc::SIGINT] {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(Self { socket, shared_memory: get_shared_memory().ok_or(io::ErrorKind::NotFound)? })
    }

    pub fn socket_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub fn send(&self, message: &FromExecutor, body: &[u8]) -> Result<()> {
        write_frame(&mut &self.socket, message, body)
    }

    /// Blocks until the next frame, and returns its message and body. A read error exits the process, because a
    /// function could catch an exception and return a wrong result.
    pub fn receive(&self) -> (ToExecutor, Vec<u8>) {
        read_frame(&mut &self.socket).unwrap_or_else(|error| abort_process(&error))
    }
}

/// Starts a thread that exits the process when the peer of `socket_fd` closes, even while a function is running.
pub fn exit_on_hangup(socket_fd: RawFd) -> io::Result<()> {
    // Linux always reports `POLLHUP`, but macOS reports it only if it is in `events`.
    let mut poll_fd = libc::pollfd { fd: socket_fd, events: libc::POLLHUP, revents: 0 };
    let wait_and_exit = move || {
        // SAFETY: `poll_fd` is one valid `pollfd`, and `_exit` may be called at any time.
        unsafe {
            while libc::poll(&mut poll_fd, 1, -1) < 1 {}
            libc::_exit(0)
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(wait_and_exit)?;
    Ok(())
}

/// Prints `reason` and exits the process after an internal error. The worker retries the task.
pub fn abort_process(reason: &dyn std::fmt::Display) -> ! {
    eprintln!("{reason}");
    std::process::exit(INTERNAL_ERROR_EXIT_CODE)
}

/// A replacement for `sys.stdout` and `sys.stderr` that writes to shared memory, where output survives a crash.
#[pyclass(frozen, module = "blockx_runtime._native")]
pub struct CapturedOutput;

#[pymethods]
impl CapturedOutput {
    #[new]
    fn new() -> Self {
        Self
    }

    fn write(&self, text: &Bound<PyString>) -> PyResult<usize> {
        if let Some(shared_memory) = get_shared_memory() {
            shared_memory.append_output(text.to_string_lossy().as_bytes());
        }
        text.len()
    }

    fn flush(&self) {}

    fn isatty(&self) -> bool {
        false
    }
}
