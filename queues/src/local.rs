//! An in-memory queue, for a process that is both scheduler and worker.

use std::time::Duration;

use blockx_common::{Result, task::Lane};
use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::Queue;

struct LaneChannel {
    sender: Sender<String>,
    receiver: Receiver<String>,
}

/// A [`Queue`] with an unbounded channel for each lane.
pub struct LocalQueue {
    channels: [LaneChannel; Lane::ALL.len()],
}

impl Default for LocalQueue {
    fn default() -> Self {
        let channels = Lane::ALL.map(|_| {
            let (sender, receiver) = unbounded();
            LaneChannel { sender, receiver }
        });
        Self { channels }
    }
}

impl Queue for LocalQueue {
    fn publish(&self, lane: Lane, task_ids: &[String]) -> Result<()> {
        for task_id in task_ids {
            self.channels[lane as usize].sender.send(task_id.clone())?;
        }
        Ok(())
    }

    fn receive(&self, lane: Lane, max_count: usize, timeout: Duration) -> Result<Vec<String>> {
        let receiver = &self.channels[lane as usize].receiver;
        let first_id = receiver.recv_timeout(timeout).ok();
        Ok(first_id.into_iter().chain(receiver.try_iter()).take(max_count).collect())
    }

    fn get_depth(&self, lane: Lane) -> Result<usize> {
        Ok(self.channels[lane as usize].receiver.len())
    }
}
