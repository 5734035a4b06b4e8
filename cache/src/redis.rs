//! A cache in Redis, shared by the workers of a fleet.

use std::time::{Duration, Instant};

use blockx_common::{Error, Result, bail, secret::Secret};
use blockx_platform::background;
use deadpool_redis::{
    Manager, Pool,
    redis::{self, AsyncConnectionConfig, FromRedisValue, Pipeline},
};
use parking_lot::Mutex;

use crate::{Cache, MAX_VALUE_BYTES};

const TIMEOUT: Duration = Duration::from_secs(2);
/// After a failure, requests miss immediately for this long, so that each does not wait for its own timeout.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 16;

/// A [`Cache`] on a Redis server.
pub struct RedisCache {
    pool: Pool,
    key_prefix: String,
    cooldown_end: Mutex<Instant>,
}

impl RedisCache {
    /// Creates a cache whose keys start with `blockx:{namespace}:`. Connects on first use.
    ///
    /// # Errors
    /// Returns `Invalid` if `url` is not a Redis URL.
    pub fn new(url: &Secret, namespace: &str) -> Result<Self> {
        let config =
            AsyncConnectionConfig::new().set_response_timeout(Some(TIMEOUT)).set_connection_timeout(Some(TIMEOUT));
        let Ok(manager) = Manager::new_with_config(url.expose(), config) else {
            bail!("BLOCKX_REDIS_URL is not a redis:// or rediss:// URL")
        };
        let pool = Pool::builder(manager).max_size(MAX_CONNECTIONS).build()?;
        Ok(Self { pool, key_prefix: format!("blockx:{namespace}:"), cooldown_end: Mutex::new(Instant::now()) })
    }

    fn qualify_key(&self, key: &str) -> String {
        format!("{}{key}", self.key_prefix)
    }

    /// Returns the response to `commands`, or `None` if there are no commands or Redis is unavailable.
    fn execute_pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Option<T> {
        if commands.is_empty() || Instant::now() < *self.cooldown_end.lock() {
            return None;
        }
        match self.query_with_timeout(commands) {
            Ok(response) => Some(response),
            Err(error) => {
                tracing::warn!(%error, "Redis is unavailable; continuing without the cache");
                *self.cooldown_end.lock() = Instant::now() + FAILURE_COOLDOWN;
                None
            }
        }
    }

    fn query_with_timeout<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        let query = async {
            let mut connection = self.pool.get().await?;
            Ok::<T, Error>(commands.query_async(&mut connection).await?)
        };
        background::get_async_runtime()?.block_on(async { tokio::time::timeout(TIMEOUT, query).await? })
    }
}

/// Converts `ttl` to at least 1 millisecond, because Redis rejects an expiry of 0.
fn to_milliseconds(ttl: Duration) -> u64 {
    (ttl.as_millis() as u64).max(1)
}

impl Cache for RedisCache {
    fn get(&self, keys: &[String]) -> Vec<Option<Vec<u8>>> {
        let mut commands = redis::pipe();
        if !keys.is_empty() {
            let qualified_keys: Vec<_> = keys.iter().map(|key| self.qualify_key(key)).collect();
            commands.cmd("MGET").arg(qualified_keys);
        }
        match self.execute_pipeline(&commands) {
            Some((values,)) => values,
            None => vec![None; keys.len()],
        }
    }

    fn put(&self, entries: Vec<(String, Vec<u8>)>, ttl: Duration) {
        let mut commands = redis::pipe();
        for (key, value) in entries.iter().filter(|(_, value)| value.len() <= MAX_VALUE_BYTES) {
            commands.pset_ex(self.qualify_key(key), value, to_milliseconds(ttl)).ignore();
        }
        self.execute_pipeline::<()>(&commands);
    }

    fn try_claim(&self, key: &str, ttl: Duration) -> bool {
        let mut commands = redis::pipe();
        commands.cmd("SET").arg(self.qualify_key(key)).arg("").arg("NX").arg("PX").arg(to_milliseconds(ttl));
        self.execute_pipeline::<(Option<String>,)>(&commands).is_none_or(|(status,)| status.is_some())
    }

    fn is_shared(&self) -> bool {
        true
    }
}
