//! Makes a failed Python allocation exit the process, instead of raising a `MemoryError` that a function could catch.
//!
//! Whether an allocation fails depends on what else the executor holds in memory, so no result may depend on it.

use std::{ffi::c_void, sync::OnceLock};

use pyo3::{Python, ffi};

/// It starts like the message that Rust prints when an allocation fails, so the worker detects both in the same way.
const OUT_OF_MEMORY_MESSAGE: &[u8] = b"memory allocation of a Python object failed\n";
/// `EX_OSERR` in `sysexits.h`.
const OUT_OF_MEMORY_EXIT_CODE: i32 = 71;

#[derive(Clone, Copy)]
struct Allocator {
    malloc: extern "C" fn(*mut c_void, usize) -> *mut c_void,
    calloc: extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    realloc: extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void,
}

static ORIGINAL_ALLOCATOR: OnceLock<Allocator> = OnceLock::new();

fn allocate_or_exit(allocate: impl FnOnce(&Allocator) -> *mut c_void) -> *mut c_void {
    let pointer = ORIGINAL_ALLOCATOR.get().map_or(std::ptr::null_mut(), allocate);
    if pointer.is_null() {
        // SAFETY: neither call allocates, and the message is valid for its length.
        unsafe {
            libc::write(libc::STDERR_FILENO, OUT_OF_MEMORY_MESSAGE.as_ptr().cast(), OUT_OF_MEMORY_MESSAGE.len());
            libc::_exit(OUT_OF_MEMORY_EXIT_CODE)
        }
    }
    pointer
}

extern "C" fn malloc_or_exit(context: *mut c_void, size: usize) -> *mut c_void {
    allocate_or_exit(|allocator| (allocator.malloc)(context, size))
}

extern "C" fn calloc_or_exit(context: *mut c_void, count: usize, size: usize) -> *mut c_void {
    allocate_or_exit(|allocator| (allocator.calloc)(context, count, size))
}

extern "C" fn realloc_or_exit(context: *mut c_void, pointer: *mut c_void, size: usize) -> *mut c_void {
    allocate_or_exit(|allocator| (allocator.realloc)(context, pointer, size))
}

/// Wraps Python's raw allocator. That covers all allocations, because the other allocators fall back on the raw one.
pub fn exit_on_allocation_failure(_py: Python) {
    let domain = ffi::PyMemAllocatorDomain::PYMEM_DOMAIN_RAW;
    // SAFETY: a zeroed struct is a valid output parameter. The new allocator keeps the context and `free` of the
    // original and delegates every call to it, which is the kind of wrapper that Python allows after initialization.
    unsafe {
        let mut allocator: ffi::PyMemAllocatorEx = std::mem::zeroed();
        ffi::PyMem_GetAllocator(domain, &mut allocator);
        if let Some(malloc) = allocator.malloc
            && let Some(calloc) = allocator.calloc
            && let Some(realloc) = allocator.realloc
            && ORIGINAL_ALLOCATOR.set(Allocator { malloc, calloc, realloc }).is_ok()
        {
            allocator.malloc = Some(malloc_or_exit);
            allocator.calloc = Some(calloc_or_exit);
            allocator.realloc = Some(realloc_or_exit);
            ffi::PyMem_SetAllocator(domain, &mut allocator);
        }
    }
}
