//! One executor process, with its socket and its shared memory.

use std::{
    fmt,
    fs::File,
    io::{self, Read, Seek, Write},
    os::{
        fd::OwnedFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::Path,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use blockx_common::{Context, Error, Result};
use blockx_ipc::{
    frames::{ExecutorSetup, FromExecutor, ToExecutor, read_frame, write_frame},
    shared_memory::SharedMemory,
};
use memmap2::MmapRaw;

use super::command::ExecutorCommand;

/// The timeout of one socket operation, after which the [`ProgressCheck`] runs.
const PROGRESS_CHECK_INTERVAL: Duration = Duration::from_millis(25);
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
const MAX_STDERR_BYTES: u64 = 4000;

/// A running executor. Dropping it kills the process.
pub struct ExecutorProcess {
    child: Child,
    socket: UnixStream,
    shared_memory: MmapRaw,
    stderr: File,
}

/// Why a frame was not sent or received.
pub enum TransferError {
    /// The [`ProgressCheck`] failed, or the transfer failed with an error that a retry would repeat.
    Aborted(Error),
    /// The process closed its socket or sent a malformed frame.
    Disconnected,
}

/// Runs periodically while a transfer is blocked. An error aborts the transfer.
pub type ProgressCheck<'a> = &'a mut dyn FnMut(&SharedMemory) -> Result<()>;

impl ExecutorProcess {
    /// Starts a process with the socket as its stdin and the shared memory file as its stdout, and sends it `setup`.
    ///
    /// The process inherits no other file descriptor and no environment variable.
    pub fn spawn(command: &ExecutorCommand, setup: &ExecutorSetup, scratch_directory: &Path) -> Result<Self> {
        let (mut socket, child_socket) = UnixStream::pair()?;
        for endpoint in [&socket, &child_socket] {
            // The kernel may limit the buffer size, which only reduces throughput.
            socket2::SockRef::from(endpoint).set_send_buffer_size(SOCKET_BUFFER_BYTES).ok();
        }
        socket.set_read_timeout(Some(PROGRESS_CHECK_INTERVAL))?;
        socket.set_write_timeout(Some(PROGRESS_CHECK_INTERVAL))?;
        let shared_memory_file = create_shared_memory_file(scratch_directory)?;
        let stderr = tempfile::tempfile_in(scratch_directory)?;
        write_frame(&mut socket, &ToExecutor::Setup(setup.clone()), &[])?;
        let shared_memory = MmapRaw::map_raw(&shared_memory_file)?;
        let child = Command::new(&command.program)
            .args(&command.arguments)
            .env_clear()
            .envs(command.environment.iter().cloned())
            .current_dir("/")
            .stdin(OwnedFd::from(child_socket))
            .stdout(shared_memory_file)
            .stderr(stderr.try_clone()?)
            // Ctrl-C must signal only the driver, which then cancels its tasks.
            .process_group(0)
            .spawn()
            .context(|| format!("cannot start {}", command.program.display()))?;
        Ok(Self { child, socket, shared_memory, stderr })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn shared_memory(&self) -> &SharedMemory {
        // SAFETY: the mapping is page-aligned, has the size of a `SharedMemory`, and lives as long as `self`. Every bit
        // pattern is a valid `SharedMemory`, and the type allows the other process to modify it.
        unsafe { &*self.shared_memory.as_ptr().cast() }
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn send_frame(
        &self,
        head: &ToExecutor,
        body: &[u8],
        check_progress: ProgressCheck,
    ) -> Result<(), TransferError> {
        self.run_transfer(check_progress, |socket| write_frame(socket, head, body))
    }

    /// Returns the head and the body of the next frame.
    pub fn receive_frame(&self, check_progress: ProgressCheck) -> Result<(FromExecutor, Vec<u8>), TransferError> {
        self.run_transfer(check_progress, |socket| read_frame(socket))
    }

    fn run_transfer<T>(
        &self,
        check_progress: ProgressCheck,
        transfer: impl FnOnce(&mut MonitoredSocket) -> Result<T>,
    ) -> Result<T, TransferError> {
        let mut socket = MonitoredSocket { process: self, check_progress, progress_error: None };
        transfer(&mut socket).map_err(|error| match socket.progress_error {
            Some(progress_error) => TransferError::Aborted(progress_error),
            None if error.is_user_error() => TransferError::Aborted(error),
            None => TransferError::Disconnected,
        })
    }

    /// Kills the process if it is running. Returns its exit status and the start of its stderr.
    pub fn kill_and_describe_exit(&mut self) -> ProcessExit {
        self.child.kill().ok();
        let status = self.child.wait().ok();
        let mut stderr_bytes = Vec::new();
        if self.stderr.rewind().is_ok() {
            (&self.stderr).take(MAX_STDERR_BYTES).read_to_end(&mut stderr_bytes).ok();
        }
        ProcessExit { status, stderr: String::from_utf8_lossy(&stderr_bytes).trim().to_owned() }
    }
}

impl Drop for ExecutorProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// How an executor process exited. Displays as a predicate, such as "exited with status 3".
pub struct ProcessExit {
    status: Option<ExitStatus>,
    stderr: String,
}

impl ProcessExit {
    /// Whether Rust's allocation error handler aborted the process. Only stderr distinguishes this from other aborts.
    pub fn is_out_of_memory(&self) -> bool {
        self.stderr.contains("memory allocation of")
    }
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.status {
            Some(status) if let Some(code) = status.code() => write!(formatter, "exited with status {code}")?,
            Some(status) if status.signal().is_some() => write!(formatter, "was terminated by {status}")?,
            _ => write!(formatter, "exited with an unknown status")?,
        }
        if !self.stderr.is_empty() {
            write!(formatter, ": {}", self.stderr)?;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn create_shared_memory_file(_scratch_directory: &Path) -> Result<File> {
    let file = File::from(rustix::fs::memfd_create("blockx-shared-memory", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.set_len(size_of::<SharedMemory>() as u64)?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
fn create_shared_memory_file(scratch_directory: &Path) -> Result<File> {
    let mut file = tempfile::tempfile_in(scratch_directory)?;
    // The file must not be sparse: on a full disk, a write to a hole in a mapped file kills the process.
    file.write_all(&vec![0; size_of::<SharedMemory>()])?;
    Ok(file)
}

/// The process's socket, which retries timed out operations until the [`ProgressCheck`] fails.
struct MonitoredSocket<'a, 'c> {
    process: &'a ExecutorProcess,
    check_progress: ProgressCheck<'c>,
    progress_error: Option<Error>,
}

impl MonitoredSocket<'_, '_> {
    fn retry_on_timeout(
        &mut self,
        mut operation: impl FnMut(&mut &UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match operation(&mut &self.process.socket) {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {}
                other => return other,
            }
            if let Err(error) = (self.check_progress)(self.process.shared_memory()) {
                self.progress_error = Some(error);
                return Err(io::ErrorKind::Other.into());
            }
        }
    }
}

impl Read for MonitoredSocket<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_on_timeout(|socket| socket.read(buffer))
    }
}

impl Write for MonitoredSocket<'_, '_> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.retry_on_timeout(|socket| socket.write(buffer))
    }

    fn write_vectored(&mut self, buffers: &[io::IoSlice]) -> io::Result<usize> {
        self.retry_on_timeout(|socket| socket.write_vectored(buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
