//! The conformance suite for [`Queue`]. The RabbitMQ test needs `BLOCKX_AMQP_URL`, which `make test` sets.
#![cfg(test)]

use std::{collections::BTreeSet, net::TcpListener, thread, time::Duration};

use blockx_common::{ErrorKind, generate_random_id, secret::Secret, task::Lane};
use blockx_queues::{LocalQueue, Queue, RabbitQueue};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(20);
/// The timeout of a `receive` that is expected to return no ids.
const EMPTY_TIMEOUT: Duration = Duration::from_millis(300);

fn create_ids(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("task é {index}")).collect()
}

fn assert_ids_arrive_once_on_own_lane(queue: &dyn Queue, lane: Lane, other_lane: Lane) {
    queue.publish(lane, &create_ids(150)).unwrap();
    assert!(queue.receive(other_lane, 3, EMPTY_TIMEOUT).unwrap().is_empty());
    let mut received_ids = Vec::new();
    while received_ids.len() < 150 {
        let ids = queue.receive(lane, 3, DELIVERY_TIMEOUT).unwrap();
        assert!((1..=3).contains(&ids.len()));
        received_ids.extend(ids);
    }
    assert_eq!(BTreeSet::from_iter(received_ids), BTreeSet::from_iter(create_ids(150)));
    assert!(queue.receive(lane, 3, EMPTY_TIMEOUT).unwrap().is_empty());
}

fn assert_depth_is_upper_bound(queue: &dyn Queue) {
    queue.publish(Lane::Block, &[]).unwrap();
    queue.publish(Lane::Bundle, &create_ids(9)).unwrap();
    assert_eq!(queue.get_depth(Lane::Block).unwrap(), 0);
    assert_eq!(queue.get_depth(Lane::Bundle).unwrap(), 9);
    queue.publish(Lane::Block, &create_ids(200)).unwrap();
    assert_eq!(queue.get_depth(Lane::Block).unwrap(), 200);
    queue.publish(Lane::Block, &create_ids(9)).unwrap();
    assert!(queue.get_depth(Lane::Block).unwrap() >= 209);
}

fn assert_publish_wakes_blocked_receiver(queue: &dyn Queue) {
    thread::scope(|scope| {
        let receiver = scope.spawn(|| queue.receive(Lane::Block, 5, DELIVERY_TIMEOUT).unwrap());
        queue.publish(Lane::Block, &create_ids(1)).unwrap();
        assert_eq!(receiver.join().unwrap(), create_ids(1));
    });
}

fn assert_released_ids_are_redelivered(queue: &dyn Queue, lane: Lane) {
    queue.publish(lane, &create_ids(80)).unwrap();
    let receive_id = || queue.receive(lane, 1, DELIVERY_TIMEOUT).unwrap().pop().unwrap();
    let mut received_ids = BTreeSet::from([receive_id()]);
    queue.release_prefetched(lane);
    while received_ids.len() < 80 {
        received_ids.insert(receive_id());
    }
    assert_eq!(received_ids, BTreeSet::from_iter(create_ids(80)));
}

fn assert_conforms<Q: Queue>(create_queue: impl Fn() -> Q) {
    for (lane, other_lane) in [(Lane::Block, Lane::Bundle), (Lane::Bundle, Lane::Block)] {
        assert_ids_arrive_once_on_own_lane(&create_queue(), lane, other_lane);
        assert_released_ids_are_redelivered(&create_queue(), lane);
    }
    assert_depth_is_upper_bound(&create_queue());
    assert_publish_wakes_blocked_receiver(&create_queue());
}

#[test]
fn local_queue_conforms() {
    assert_conforms(LocalQueue::default);
}

#[test]
fn rabbitmq_conforms() {
    let url = Secret::new(std::env::var("BLOCKX_AMQP_URL").expect("BLOCKX_AMQP_URL must be set"));
    assert_conforms(|| RabbitQueue::new(&url, &generate_random_id()).unwrap());
}

#[test]
fn unreachable_broker_is_unavailable_and_error_omits_password() {
    let closed_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let queue = RabbitQueue::new(&Secret::new(format!("amqp://user:hunter2@{closed_address}")), "test").unwrap();
    let error = queue.publish(Lane::Block, &create_ids(1)).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    assert!(!error.message.contains("hunter2"));
}
