//! The pool of idle executor processes.

use std::{
    collections::{HashSet, VecDeque},
    path::PathBuf,
    time::{Duration, Instant},
};

use blockx_common::{Result, bail, task::Lane};
use blockx_ipc::frames::ExecutorSetup;
use blockx_platform::settings::Settings;
use parking_lot::Mutex;

use super::{command::ExecutorCommand, process::ExecutorProcess};

const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The code and the lane that an executor is dedicated to. It runs only that code and that code's child functions.
#[derive(PartialEq)]
pub struct Assignment {
    pub code_digest: String,
    pub lane: Lane,
}

/// An executor process, and the state that determines which tasks can reuse it.
pub struct Executor {
    pub process: ExecutorProcess,
    /// `None` until the executor is first used.
    pub assignment: Option<Assignment>,
    /// The version of the function registry from which the executor has loaded child functions, if it has.
    pub registry_version: Option<i64>,
    /// The ids of the loaded function instances, from the newest.
    pub instance_ids: VecDeque<u64>,
    /// Whether the `Ready` frame has been received.
    pub is_ready: bool,
    idle_since: Instant,
}

impl Executor {
    fn is_compatible(&self, assignment: &Assignment, registry_version: i64) -> bool {
        self.assignment.as_ref().is_none_or(|current| current == assignment)
            && self.registry_version.is_none_or(|current| current == registry_version)
    }
}

/// Starts executors on demand, and keeps idle ones for reuse.
pub struct ExecutorPool {
    command: ExecutorCommand,
    setup: ExecutorSetup,
    scratch_directory: PathBuf,
    /// Ordered from the least recently used.
    idle_executors: Mutex<VecDeque<Executor>>,
    max_idle_executors: usize,
    logged_sandbox_errors: Mutex<HashSet<String>>,
}

impl ExecutorPool {
    pub fn new(command: ExecutorCommand, settings: &Settings, scratch_directory: PathBuf) -> Self {
        let setup = ExecutorSetup {
            allow_packages: settings.allow_packages.clone(),
            memory_mb: settings.executor_memory_mb,
            requires_sandbox: command.requires_sandbox,
        };
        Self {
            command,
            setup,
            scratch_directory,
            idle_executors: Mutex::default(),
            max_idle_executors: 12.max(4 * settings.executors),
            logged_sandbox_errors: Mutex::default(),
        }
    }

    fn spawn_executor(&self) -> Result<Executor> {
        Ok(Executor {
            process: ExecutorProcess::spawn(&self.command, &self.setup, &self.scratch_directory)?,
            assignment: None,
            registry_version: None,
            instance_ids: VecDeque::new(),
            is_ready: false,
            idle_since: Instant::now(),
        })
    }

    /// Starts executors until `count` idle ones are unassigned. Ignores spawn errors, which the first task reports.
    pub fn prespawn_executors(&self, count: usize) {
        let mut idle_executors = self.idle_executors.lock();
        let unassigned_count = idle_executors.iter().filter(|executor| executor.assignment.is_none()).count();
        idle_executors.extend((unassigned_count..count).filter_map(|_| self.spawn_executor().ok()));
    }

    /// Starts a temporary executor and waits for its first frame.
    ///
    /// # Errors
    /// Returns `Invalid`, with the exit status and stderr, if the executor exits first.
    pub fn check_startup(&self) -> Result<()> {
        let mut executor = self.spawn_executor()?;
        if executor.process.receive_frame(&mut |_| Ok(())).is_err() {
            bail!("an executor {}", executor.process.kill_and_describe_exit());
        }
        Ok(())
    }

    /// Removes a compatible executor from the pool, or starts one.
    ///
    /// Prefers an executor that has `instance_id` loaded, then one that has `assignment`, then an unassigned one.
    pub fn acquire_executor(
        &self,
        assignment: &Assignment,
        registry_version: i64,
        instance_id: u64,
    ) -> Result<Executor> {
        loop {
            let mut idle_executors = self.idle_executors.lock();
            let best_index = idle_executors
                .iter()
                .enumerate()
                .filter(|(_, executor)| executor.is_compatible(assignment, registry_version))
                .max_by_key(|(_, executor)| {
                    (executor.instance_ids.contains(&instance_id), executor.assignment.is_some())
                })
                .map(|(index, _)| index);
            let Some(mut executor) = best_index.and_then(|index| idle_executors.remove(index)) else {
                drop(idle_executors);
                return self.spawn_executor();
            };
            // An executor that exited during startup is returned, so that the task reports its error.
            if !executor.is_ready || executor.process.is_alive() {
                return Ok(executor);
            }
        }
    }

    /// Returns `executor` to the pool. If the pool is full, kills the least recently used executor.
    pub fn release_executor(&self, executor: Executor) {
        let mut idle_executors = self.idle_executors.lock();
        idle_executors.push_back(Executor { idle_since: Instant::now(), ..executor });
        if idle_executors.len() > self.max_idle_executors {
            let evicted_executor = idle_executors.pop_front();
            // Dropping an executor waits for its process to exit, so the lock is released first.
            drop(idle_executors);
            drop(evicted_executor);
        }
    }

    /// Kills the executors that have been idle for [`IDLE_TIMEOUT`].
    pub fn close_idle_executors(&self) {
        self.idle_executors.lock().retain(|executor| executor.idle_since.elapsed() < IDLE_TIMEOUT);
    }

    /// Logs that executors run without a kernel sandbox, once for each `reason`.
    pub fn warn_unsandboxed(&self, reason: String) {
        if self.logged_sandbox_errors.lock().insert(reason.clone()) {
            tracing::warn!("functions are limited by import rules only: {reason}");
        }
    }
}
