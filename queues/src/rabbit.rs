//! Durable quorum queues on RabbitMQ. Each lane has several queues, over which tasks are sharded by id.
//!
//! A message holds newline-separated task ids, and is acknowledged as soon as the worker has received its last id.
//! From then on the ledger's leases track the tasks, so a long task cannot exceed the broker's `consumer_timeout`.
//! The tasks of a lost message are republished from the ledger.

use std::time::Duration;

use blockx_common::{Error, ErrorKind, Result, bail, secret::Secret, task::Lane};
use blockx_platform::background;
use futures_util::{
    FutureExt, StreamExt, future,
    stream::{self, BoxStream},
};
use lapin::{
    Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    message::Delivery,
    options::{BasicPublishOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
    uri::AMQPUri,
};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::Queue;

const SHARD_COUNT: u64 = 4;
/// Bounds every operation, because a broker with a resource alarm blocks publishers without returning an error.
const BROKER_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_SECONDS: u16 = 15;
const PERSISTENT_DELIVERY_MODE: u8 = 2;
const REPLY_SUCCESS: u16 = 200;
/// Ids share a message only if the burst still fills at least this many messages.
const MIN_MESSAGES_PER_BURST: usize = 16;

/// A message costs the broker as much as a block task costs a worker, so block tasks share messages in a burst.
fn get_max_ids_per_message(lane: Lane) -> usize {
    if lane == Lane::Block { 8 } else { 1 }
}

fn get_prefetch_count(lane: Lane) -> u16 {
    if lane == Lane::Block { 64 } else { 1 }
}

/// A [`Queue`] on a RabbitMQ broker.
pub struct RabbitQueue {
    broker: Broker,
    /// Has its own connection, so that a resource alarm does not block the consumers.
    publisher: Mutex<Option<Publisher>>,
    consumers: [Mutex<Consumer>; Lane::ALL.len()],
}

struct Broker {
    uri: AMQPUri,
    namespace: String,
}

struct Publisher {
    _connection: Connection,
    channel: Channel,
}

#[derive(Default)]
struct Consumer {
    connection: Option<Connection>,
    subscription: Option<Subscription>,
}

struct Subscription {
    channel: Channel,
    deliveries: BoxStream<'static, Result<DeliveredId>>,
}

struct DeliveredId {
    task_id: String,
    /// Acknowledges the message. Set only for the message's last id.
    acker: Option<Acker>,
}

/// Splits a message into its task ids.
fn split_delivery(delivery: lapin::Result<Delivery>) -> Vec<Result<DeliveredId>> {
    let Delivery { data, acker, .. } = match delivery {
        Ok(delivery) => delivery,
        Err(error) => return vec![Err(error.into())],
    };
    let body = String::from_utf8_lossy(&data);
    let mut ids: Vec<_> = body.split('\n').map(|id| Ok(DeliveredId { task_id: id.to_owned(), acker: None })).collect();
    if let Some(Ok(last_id)) = ids.last_mut() {
        last_id.acker = Some(acker);
    }
    ids
}

/// Returns the task id of a subscription's `item`, and acknowledges the message if that id is its last.
async fn acknowledge_delivery(item: Option<Result<DeliveredId>>) -> Result<String> {
    let DeliveredId { task_id, acker } = item.ok_or_else(subscription_closed_error)??;
    if let Some(acker) = acker
        && !acker.ack(Default::default()).await?
    {
        return Err(subscription_closed_error());
    }
    Ok(task_id)
}

fn subscription_closed_error() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker closed the subscription")
}

/// Blocks on `operation` for up to `timeout`. Reports every failure as `Unavailable`.
fn run_with_timeout<T>(timeout: Duration, operation: impl Future<Output = Result<T>>) -> Result<T> {
    let result = background::get_async_runtime()?.block_on(async { tokio::time::timeout(timeout, operation).await? });
    result.map_err(|error| Error::new(ErrorKind::Unavailable, format!("RabbitMQ: {error}")))
}

impl RabbitQueue {
    /// Creates a client of the queues named `blockx.{namespace}.*`. Connects on first use, and after any failure.
    ///
    /// # Errors
    /// Returns `Invalid` if `url` is not an AMQP URL.
    pub fn new(url: &Secret, namespace: &str) -> Result<Self> {
        let Ok(mut uri) = url.expose().parse::<AMQPUri>() else {
            bail!("BLOCKX_AMQP_URL is not an amqp:// or amqps:// URL")
        };
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let broker = Broker { uri, namespace: namespace.to_owned() };
        Ok(Self { broker, publisher: Mutex::new(None), consumers: Default::default() })
    }

    /// Runs `operation` on the publisher's channel. The connection is reused only if `operation` succeeds.
    fn with_publisher<T>(&self, operation: impl AsyncFnOnce(&Channel) -> Result<T>) -> Result<T> {
        let mut slot = self.publisher.lock();
        let open_publisher = slot.take().filter(|publisher| publisher.channel.status().connected());
        let (output, publisher) = run_with_timeout(BROKER_TIMEOUT, async {
            let publisher = match open_publisher {
                Some(publisher) => publisher,
                None => self.broker.open_publisher().await?,
            };
            let output = operation(&publisher.channel).await?;
            Ok((output, publisher))
        })?;
        *slot = Some(publisher);
        Ok(output)
    }
}

impl Broker {
    fn format_queue_name(&self, lane: Lane, shard: u64) -> String {
        format!("blockx.{}.{}.{shard}", self.namespace, lane.name())
    }

    async fn open_connection(&self) -> Result<Connection> {
        let properties = ConnectionProperties::default().with_connection_name("blockx".into());
        Ok(Connection::connect_uri(self.uri.clone(), properties).await?)
    }

    /// Opens a channel and declares the queues of every lane.
    async fn open_channel(&self, connection: &Connection) -> Result<Channel> {
        let channel = connection.create_channel().await?;
        for lane in Lane::ALL {
            self.declare_queues(&channel, lane).await?;
        }
        Ok(channel)
    }

    async fn open_publisher(&self) -> Result<Publisher> {
        let connection = self.open_connection().await?;
        let channel = self.open_channel(&connection).await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Publisher { _connection: connection, channel })
    }

    /// Creates the queues of `lane` if they do not exist, and returns the number of ready messages in them.
    async fn declare_queues(&self, channel: &Channel, lane: Lane) -> Result<usize> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        let mut ready_count = 0;
        for shard in 0..SHARD_COUNT {
            let queue_name = self.format_queue_name(lane, shard);
            let queue = channel.queue_declare(queue_name.into(), options, arguments.clone()).await?;
            ready_count += queue.message_count();
        }
        Ok(ready_count as usize)
    }

    /// Publishes `task_ids` as one message to the shard of the first id, and waits for the broker's confirmation.
    async fn publish_message(&self, channel: &Channel, lane: Lane, task_ids: &[String]) -> Result<()> {
        let first_id = &task_ids[0];
        let queue_name = self.format_queue_name(lane, xxh3_64(first_id.as_bytes()) % SHARD_COUNT);
        let body = task_ids.join("\n");
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT_DELIVERY_MODE);
        let confirmation =
            channel.basic_publish("".into(), queue_name.into(), options, body.as_bytes(), properties).await?;
        // An unroutable message is also acknowledged, as `Ack(Some(message))`.
        match confirmation.await? {
            Confirmation::Ack(None) => Ok(()),
            _ => bail!(Unavailable, "the broker did not accept task {first_id}"),
        }
    }

    /// Subscribes to every shard of `lane`. Opens `connection` first if it is `None`.
    async fn subscribe_to_lane(&self, connection: &mut Option<Connection>, lane: Lane) -> Result<Subscription> {
        let channel = match connection {
            Some(connection) => connection.create_channel().await?,
            None => {
                let connection = connection.insert(self.open_connection().await?);
                self.open_channel(connection).await?
            }
        };
        channel.basic_qos(get_prefetch_count(lane), Default::default()).await?;
        let mut shard_streams = Vec::new();
        for shard in 0..SHARD_COUNT {
            let queue_name = self.format_queue_name(lane, shard);
            let consume =
                channel.basic_consume(queue_name.clone().into(), "".into(), Default::default(), FieldTable::default());
            let Ok(consumer) = tokio::time::timeout(BROKER_TIMEOUT / 2, consume).await else {
                // A queue that has permanently lost its leader never responds. Its tasks can be republished.
                let channel = self.open_connection().await?.create_channel().await?;
                channel.queue_delete(queue_name.clone().into(), Default::default()).await?;
                bail!(Unavailable, "queue {queue_name} did not respond, and is being recreated");
            };
            let ids = consumer?.flat_map(|delivery| stream::iter(split_delivery(delivery)));
            // A consumer's stream ends when its queue is deleted.
            shard_streams.push(ids.chain(stream::iter([Err(subscription_closed_error())])));
        }
        Ok(Subscription { channel, deliveries: stream::select_all(shard_streams).boxed() })
    }
}

impl Consumer {
    async fn receive_ids(
        &mut self,
        broker: &Broker,
        lane: Lane,
        max_count: usize,
        timeout: Duration,
    ) -> Result<Vec<String>> {
        let Subscription { deliveries, .. } = match &mut self.subscription {
            Some(subscription) => subscription,
            empty_slot => empty_slot.insert(broker.subscribe_to_lane(&mut self.connection, lane).await?),
        };
        let first_item = tokio::time::timeout(timeout, deliveries.next()).await.ok();
        let prefetched_items = std::iter::from_fn(|| deliveries.next().now_or_never());
        let items = first_item.into_iter().chain(prefetched_items).take(max_count);
        future::try_join_all(items.map(acknowledge_delivery)).await
    }
}

impl Queue for RabbitQueue {
    fn publish(&self, lane: Lane, task_ids: &[String]) -> Result<()> {
        if task_ids.is_empty() {
            return Ok(());
        }
        let ids_per_message = (task_ids.len() / MIN_MESSAGES_PER_BURST).clamp(1, get_max_ids_per_message(lane));
        self.with_publisher(async |channel| {
            let messages = task_ids.chunks(ids_per_message);
            future::try_join_all(messages.map(|ids| self.broker.publish_message(channel, lane, ids))).await?;
            Ok(())
        })
    }

    fn receive(&self, lane: Lane, max_count: usize, timeout: Duration) -> Result<Vec<String>> {
        let mut consumer = self.consumers[lane as usize].lock();
        let result =
            run_with_timeout(BROKER_TIMEOUT + timeout, consumer.receive_ids(&self.broker, lane, max_count, timeout));
        if result.is_err() {
            *consumer = Consumer::default();
        }
        result
    }

    fn release_prefetched(&self, lane: Lane) {
        let mut consumer = self.consumers[lane as usize].lock();
        let Some(subscription) = consumer.subscription.take() else { return };
        // The broker requeues the unacknowledged messages of a closed channel.
        let close_channel = async { Ok(subscription.channel.close(REPLY_SUCCESS, "busy".into()).await?) };
        if run_with_timeout(BROKER_TIMEOUT, close_channel).is_err() {
            consumer.connection = None;
        }
    }

    fn get_depth(&self, lane: Lane) -> Result<usize> {
        let message_count = self.with_publisher(async |channel| self.broker.declare_queues(channel, lane).await)?;
        Ok(message_count * get_max_ids_per_message(lane))
    }
}
