//! Queues that deliver task ids from the scheduler to workers, in process or through RabbitMQ.

mod interface;
mod local;
mod rabbit;

pub use interface::Queue;
pub use local::LocalQueue;
pub use rabbit::RabbitQueue;
