//! Sandboxes this process with resource limits, Landlock and seccomp.

use std::{os::fd::RawFd, path::PathBuf};

use blockx_common::Result;
use pyo3::{PyResult, Python, pyfunction};

use crate::{allocator::exit_on_allocation_failure, channel::exit_on_hangup};

/// Sandboxes this process, which must have only one thread. It can then read only the paths in `readable_paths`, and list
/// only those and the directories in `listable_directories`. It exits when it allocates more than `memory_mb` or the peer of
/// `parent_socket_fd` closes. Returns the reason if the kernel could not apply every restriction.
#[pyfunction]
pub fn enter_sandbox(
    py: Python,
    readable_paths: Vec<PathBuf>,
    listable_directories: Vec<PathBuf>,
    memory_mb: u64,
    parent_socket_fd: RawFd,
) -> PyResult<Option<String>> {
    let sandbox_error =
        apply_restrictions(&readable_paths, &listable_directories, memory_mb).err().map(|error| error.message);
    exit_on_allocation_failure(py);
    exit_on_hangup(parent_socket_fd)?;
    Ok(sandbox_error)
}

/// Applies every restriction that the kernel supports, and returns the first error.
#[cfg(target_os = "linux")]
fn apply_restrictions(readable_paths: &[PathBuf], listable_directories: &[PathBuf], memory_mb: u64) -> Result<()> {
    let resource_result = linux::limit_resources(memory_mb);
    let file_result = linux::restrict_file_access(readable_paths, listable_directories);
    let syscall_result = linux::restrict_syscalls();
    resource_result.and(file_result).and(syscall_result)
}

#[cfg(not(target_os = "linux"))]
fn apply_restrictions(_: &[PathBuf], _: &[PathBuf], _: u64) -> Result<()> {
    blockx_common::bail!("only Linux has Landlock and seccomp")
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{collections::BTreeMap, io, path::PathBuf};

    use blockx_common::{Context, Result, bail};
    use landlock::{
        ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
    };
    use libc::*;
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };

    const MAX_FILE_BYTES: u64 = 1 << 20;
    const MAX_OPEN_FILES: u64 = 256;

    /// The system calls that are allowed with any arguments: those for memory, time, threads, signals and open files.
    #[rustfmt::skip]
    const ALLOWED_SYSCALLS: &[c_long] = &[
        SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_recvfrom, SYS_sendto, SYS_sendmsg, SYS_close,
        SYS_lseek, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_getdents64, SYS_readlinkat, SYS_faccessat, SYS_faccessat2,
        SYS_getcwd, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_brk, SYS_futex, SYS_rseq,
        SYS_set_robust_list, SYS_sched_yield, SYS_sched_getaffinity, SYS_rt_sigaction, SYS_rt_sigprocmask,
        SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall, SYS_clock_gettime, SYS_clock_getres,
        SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_getrusage, SYS_ppoll, SYS_pselect6, SYS_getrandom,
        SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname, SYS_sysinfo, SYS_getcpu,
        SYS_exit, SYS_exit_group,
        // A separate filter makes this call fail with `ENOSYS`.
        SYS_clone3,
        #[cfg(target_arch = "x86_64")] SYS_poll,
        #[cfg(target_arch = "x86_64")] SYS_select,
        #[cfg(target_arch = "x86_64")] SYS_stat,
        #[cfg(target_arch = "x86_64")] SYS_lstat,
        #[cfg(target_arch = "x86_64")] SYS_access,
        #[cfg(target_arch = "x86_64")] SYS_readlink,
        #[cfg(target_arch = "x86_64")] SYS_time,
    ];

    /// Limits the address space to its current size plus `memory_mb`, and limits files. No limit is raised.
    pub fn limit_resources(memory_mb: u64) -> Result<()> {
        let memory_statistics = std::fs::read_to_string("/proc/self/statm")?;
        let mapped_page_count: u64 = memory_statistics.split(' ').next().unwrap_or_default().parse()?;
        // SAFETY: `sysconf` only reads a constant.
        let page_bytes = unsafe { sysconf(_SC_PAGESIZE) } as u64;
        let max_address_space = (mapped_page_count * page_bytes).saturating_add(memory_mb.saturating_mul(1 << 20));
        let limits = [
            (RLIMIT_AS, max_address_space),
            (RLIMIT_CORE, 0),
            (RLIMIT_FSIZE, MAX_FILE_BYTES),
            (RLIMIT_NOFILE, MAX_OPEN_FILES),
        ];
        for (resource, max_value) in limits {
            let mut current_limit = rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: `current_limit` is a valid, writable `rlimit`.
            check_status(unsafe { getrlimit(resource, &mut current_limit) })?;
            let new_value = max_value.min(current_limit.rlim_cur);
            // SAFETY: the pointer refers to a valid `rlimit`.
            check_status(unsafe { setrlimit(resource, &rlimit { rlim_cur: new_value, rlim_max: new_value }) })?;
        }
        Ok(())
    }

    /// Converts the return value of `getrlimit` or `setrlimit`.
    fn check_status(status: c_int) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()).context(|| "resource limits") }
    }

    /// Applies Landlock. ABI version 1 is sufficient, because seccomp denies the operations that later versions cover.
    pub fn restrict_file_access(readable_paths: &[PathBuf], listable_directories: &[PathBuf]) -> Result<()> {
        let status = Ruleset::default()
            .handle_access(AccessFs::from_all(ABI::V1))?
            .create()?
            .add_rules(path_beneath_rules(readable_paths, AccessFs::ReadFile | AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(listable_directories, AccessFs::ReadDir))?
            .restrict_self()?;
        if status.ruleset == RulesetStatus::NotEnforced {
            bail!("this kernel has no Landlock (Linux 5.13 and later have it, unless it is disabled)");
        }
        Ok(())
    }

    /// Applies seccomp, so that every system call that is not allowed fails with `EPERM`.
    pub fn restrict_syscalls() -> Result<()> {
        let write_flags = (O_ACCMODE | O_CREAT | O_TRUNC) as u64;
        let thread_flag = CLONE_THREAD as u64;
        let new_limit_is_null = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?;
        let mut allow_rules: BTreeMap<_, _> = ALLOWED_SYSCALLS.iter().map(|&syscall| (syscall, Vec::new())).collect();
        allow_rules.extend([
            (SYS_openat, vec![match_argument(2, SeccompCmpOp::MaskedEq(write_flags), 0)?]),
            (SYS_clone, vec![match_argument(0, SeccompCmpOp::MaskedEq(thread_flag), thread_flag)?]),
            (SYS_tgkill, match_any_value(0, &[std::process::id().into()])?),
            (SYS_fcntl, match_any_value(1, &[F_GETFD, F_SETFD, F_GETFL].map(|command| command as u64))?),
            (SYS_ioctl, match_any_value(1, &[FIOCLEX as _, TCGETS as _])?),
            (SYS_prlimit64, vec![SeccompRule::new(vec![new_limit_is_null])?]),
        ]);
        // seccomp cannot inspect the flags of `clone3`. `ENOSYS` makes the C library fall back to `clone`.
        install_filter([(SYS_clone3, Vec::new())].into(), SeccompAction::Allow, SeccompAction::Errno(ENOSYS as u32))?;
        install_filter(allow_rules, SeccompAction::Errno(EPERM as u32), SeccompAction::Allow)
    }

    /// Returns a rule that compares the low 32 bits of the argument at `argument_index` with `value`.
    fn match_argument(argument_index: u8, operator: SeccompCmpOp, value: u64) -> Result<SeccompRule> {
        let condition = SeccompCondition::new(argument_index, SeccompCmpArgLen::Dword, operator, value)?;
        Ok(SeccompRule::new(vec![condition])?)
    }

    /// Returns rules that match if the argument at `argument_index` is one of `values`.
    fn match_any_value(argument_index: u8, values: &[u64]) -> Result<Vec<SeccompRule>> {
        values.iter().map(|&value| match_argument(argument_index, SeccompCmpOp::Eq, value)).collect()
    }

    fn install_filter(
        rules: BTreeMap<i64, Vec<SeccompRule>>,
        mismatch_action: SeccompAction,
        match_action: SeccompAction,
    ) -> Result<()> {
        let filter = SeccompFilter::new(rules, mismatch_action, match_action, std::env::consts::ARCH.try_into()?)?;
        seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?).context(|| "seccomp")
    }
}
