//! Key-value caches for recomputable data, in memory, on disk or in Redis.

mod disk;
mod interface;
mod memory;
mod redis;

pub use disk::DiskCache;
pub use interface::{Cache, MAX_VALUE_BYTES};
pub use memory::MemoryCache;
pub use redis::RedisCache;
