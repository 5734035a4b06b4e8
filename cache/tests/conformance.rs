//! The conformance suite for [`Cache`]. The Redis test needs `BLOCKX_REDIS_URL`, which `make test` sets.
#![cfg(test)]

use std::{
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};

use blockx_cache::{Cache, DiskCache, MAX_VALUE_BYTES, MemoryCache, RedisCache};
use blockx_common::{generate_random_id, secret::Secret};

const LONG_TTL: Duration = Duration::from_secs(600);
const SHORT_TTL: Duration = Duration::from_millis(20);
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(20);

fn assert_values_round_trip_in_key_order(cache: &dyn Cache) {
    cache.put(vec![("a b\r\n".into(), vec![0, 255, 13, 10]), ("empty".into(), Vec::new())], LONG_TTL);
    let values = cache.get(&["empty".into(), "absent".into(), "a b\r\n".into()]);
    assert_eq!(values, [Some(Vec::new()), None, Some(vec![0, 255, 13, 10])]);
    assert_eq!(cache.get(&["empty".into()]), [Some(Vec::new())]);
    assert!(cache.get(&[]).is_empty());
}

fn assert_oversized_value_is_skipped(cache: &dyn Cache) {
    cache.put(vec![("large".into(), vec![0; MAX_VALUE_BYTES + 1])], LONG_TTL);
    assert_eq!(cache.get(&["large".into()]), [None]);
}

fn assert_entries_and_claims_expire(cache: &dyn Cache) {
    let started_at = Instant::now();
    cache.put(vec![("expiring".into(), vec![1])], SHORT_TTL);
    assert!(cache.try_claim("expiring claim", SHORT_TTL));
    while cache.get(&["expiring".into()]) != [None] || !cache.try_claim("expiring claim", SHORT_TTL) {
        assert!(started_at.elapsed() < EXPIRY_TIMEOUT);
    }
}

fn assert_one_concurrent_claim_succeeds(cache: &dyn Cache) {
    let results = thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(|| cache.try_claim("claim", LONG_TTL)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(results.iter().filter(|&&is_granted| is_granted).count(), 1);
}

fn assert_conforms(cache: &dyn Cache) {
    assert_values_round_trip_in_key_order(cache);
    assert_oversized_value_is_skipped(cache);
    assert_entries_and_claims_expire(cache);
    assert_one_concurrent_claim_succeeds(cache);
}

#[test]
fn memory_cache_conforms() {
    assert_conforms(&MemoryCache::default());
}

#[test]
fn disk_cache_conforms_and_evicts_oldest_entries() {
    let directory = tempfile::tempdir().unwrap();
    let cache = DiskCache::new(directory.path().join("cache.sqlite"), 1 << 20);
    assert_conforms(&cache);
    let keys: Vec<_> = (0..400).map(|index| index.to_string()).collect();
    for key in &keys {
        cache.put(vec![(key.clone(), vec![7; 10_000])], LONG_TTL);
    }
    let values = cache.get(&keys);
    assert!(values[..290].iter().all(Option::is_none));
    assert!(values[350..].iter().all(Option::is_some));
}

#[test]
fn redis_conforms() {
    let url = Secret::new(std::env::var("BLOCKX_REDIS_URL").expect("BLOCKX_REDIS_URL must be set"));
    assert_conforms(&RedisCache::new(&url, &generate_random_id()).unwrap());
}

#[test]
fn unreachable_redis_misses_and_grants_every_claim() {
    let closed_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let cache = RedisCache::new(&Secret::new(format!("redis://{closed_address}")), "test").unwrap();
    cache.put(vec![("a".into(), vec![1])], LONG_TTL);
    assert_eq!(cache.get(&["a".into()]), [None]);
    assert!(cache.try_claim("a", LONG_TTL));
    assert!(cache.try_claim("a", LONG_TTL));
}
