//! The command line and environment of executor processes.

use std::{collections::BTreeMap, path::PathBuf};

/// How to start an executor process.
#[derive(Clone)]
pub struct ExecutorCommand {
    /// The path of the executable.
    pub program: PathBuf,
    /// The command line arguments.
    pub arguments: Vec<String>,
    /// The complete environment. The process inherits no variable from the worker.
    pub environment: Vec<(String, String)>,
    /// Whether the executor fails to start if the kernel cannot sandbox it.
    pub requires_sandbox: bool,
    /// The installed version of each package that functions may import.
    pub package_versions: BTreeMap<String, String>,
}
