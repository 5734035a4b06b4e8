//! The home directory, which several processes can share.
//!
//! Each process owns a directory under `live/` and holds a file lock in it. The kernel releases the lock when the
//! process dies, so other processes can tell immediately whether its jobs, temporary files and reads are still active.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use blockx_common::{Context, Result, bail, generate_random_id};
use tempfile::NamedTempFile;

const PROCESSES_DIRECTORY: &str = "live";
const PROCESS_LOCK_FILE: &str = "lock";
const REGISTRATION_LOCK_FILE: &str = "live.lock";
const SCHEDULER_LOCK_FILE: &str = "scheduler.lock";
const READ_GUARD_PREFIX: &str = "pin-";

/// An open home directory. This process counts as alive until the value is dropped.
pub struct Home {
    root: PathBuf,
    process_id: String,
    _process_lock: File,
}

impl Home {
    /// Opens the home at `root`, creates it if necessary, and removes the directories of dead processes.
    ///
    /// # Errors
    /// Fails if a directory or a lock file cannot be created.
    pub fn open(root: &Path) -> Result<Self> {
        Self::register_process(root).context(|| format!("cannot open the home directory {}", root.display()))
    }

    fn register_process(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root)?;
        if !root.exists() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
            fs::write(root.join(".gitignore"), "*\n")?;
        }
        // Registration is serialized, because a process appears dead between creating its directory and locking it.
        let _registration_lock = lock_file(&root.join(REGISTRATION_LOCK_FILE))?;
        let process_id = generate_random_id();
        let process_directory = root.join(PROCESSES_DIRECTORY).join(&process_id);
        fs::create_dir_all(&process_directory)?;
        let process_lock = lock_file(&process_directory.join(PROCESS_LOCK_FILE))?;
        let home = Self { root, process_id, _process_lock: process_lock };
        for process_id in home.list_process_ids()? {
            if !home.is_alive(&process_id) {
                // After a failure, the next process that opens the home retries the removal.
                fs::remove_dir_all(home.get_process_directory(&process_id)).ok();
            }
        }
        Ok(home)
    }

    /// Returns the absolute path of the home.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the random id that identifies this process in the ledger. It is not the operating system's PID.
    pub fn process_id(&self) -> &str {
        &self.process_id
    }

    /// Returns the directory for temporary files, which is removed after this process exits.
    pub fn get_temp_directory(&self) -> PathBuf {
        self.get_process_directory(&self.process_id)
    }

    fn get_process_directory(&self, process_id: &str) -> PathBuf {
        self.root.join(PROCESSES_DIRECTORY).join(process_id)
    }

    fn list_process_ids(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(PROCESSES_DIRECTORY))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    /// Whether the process still holds its lock. If the lock file is unreadable, the process counts as alive.
    pub fn is_alive(&self, process_id: &str) -> bool {
        match File::open(self.get_process_directory(process_id).join(PROCESS_LOCK_FILE)) {
            Ok(lock) => lock.try_lock_shared().is_err(),
            Err(error) => !matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory),
        }
    }

    /// Acquires the home's scheduler lock, which is held until the returned file is dropped.
    ///
    /// # Errors
    /// Returns `Invalid` if another scheduler holds the lock.
    pub fn lock_for_scheduler(&self) -> Result<File> {
        let lock = File::create(self.root.join(SCHEDULER_LOCK_FILE))?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(_) => bail!("another scheduler is running in {}", self.root.display()),
        }
    }

    /// Whether a scheduler holds the home's scheduler lock.
    pub fn has_scheduler(&self) -> bool {
        File::open(self.root.join(SCHEDULER_LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Registers a read. The guard protects every file from garbage collection until `set_sequence` is called.
    pub fn create_read_guard(&self) -> Result<ReadGuard> {
        Ok(ReadGuard(NamedTempFile::with_prefix_in(READ_GUARD_PREFIX, self.get_temp_directory())?))
    }

    /// Returns the lowest ledger sequence among the read guards of all live processes.
    pub fn get_oldest_read_sequence(&self) -> Result<Option<i64>> {
        let mut sequences = Vec::new();
        for process_id in self.list_process_ids()?.iter().filter(|process_id| self.is_alive(process_id)) {
            // The process can exit, and a guard can be dropped, at any time.
            let Ok(entries) = fs::read_dir(self.get_process_directory(process_id)) else { continue };
            for entry in entries.flatten() {
                if entry.file_name().to_string_lossy().starts_with(READ_GUARD_PREFIX)
                    && let Ok(text) = fs::read_to_string(entry.path())
                {
                    // An empty file is a guard that has no sequence yet.
                    sequences.push(text.parse().unwrap_or(0));
                }
            }
        }
        Ok(sequences.into_iter().min())
    }
}

/// Blocks until it acquires an exclusive lock on `path`, which is held until the returned file is dropped.
pub fn lock_file(path: &Path) -> Result<File> {
    let file = File::options().create(true).write(true).truncate(false).open(path)?;
    file.lock()?;
    Ok(file)
}

/// Protects the files of an open read from garbage collection, until it is dropped or the process dies.
pub struct ReadGuard(NamedTempFile);

impl ReadGuard {
    /// Limits the protection to files that were in use at the ledger `sequence` or later. Call this at most once.
    pub fn set_sequence(&mut self, sequence: i64) {
        // If the disk is full, the guard keeps protecting every file, which is safe.
        self.0.write_all(sequence.to_string().as_bytes()).ok();
    }
}
