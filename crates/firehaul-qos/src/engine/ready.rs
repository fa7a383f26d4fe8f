//! The entries that could be sent now, by lane.

use std::collections::VecDeque;

use super::buffer::Id;

#[derive(Debug)]
struct Lane {
    lane: u64,
    heads: VecDeque<Id>,
}

/// Lanes take turns. Only the last one used may be empty, which keeps its allocation.
#[derive(Debug, Default)]
pub(super) struct Ready {
    lanes: VecDeque<Lane>,
    len: usize,
    bytes: usize,
}

impl Ready {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The size of the entries' first writes.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn push(&mut self, lane: u64, head: Id, bytes: usize, goes_first: bool) {
        let index = self.lanes.iter().position(|known| known.lane == lane).unwrap_or_else(|| {
            self.lanes.retain(|known| !known.heads.is_empty());
            self.lanes.push_back(Lane { lane, heads: VecDeque::new() });
            self.lanes.len() - 1
        });
        let heads = &mut self.lanes[index].heads;
        if goes_first {
            heads.push_front(head)
        } else {
            heads.push_back(head)
        }
        self.len += 1;
        self.bytes += bytes;
    }

    /// The next entry of the lane whose turn it is.
    #[inline]
    pub(super) fn peek(&self) -> Option<Id> {
        self.lanes.front()?.heads.front().copied()
    }

    /// Removes the entry that `peek` gave.
    #[inline]
    pub(super) fn pop(&mut self, bytes: usize) {
        self.lanes[0].heads.pop_front();
        self.len -= 1;
        self.bytes -= bytes;
    }

    pub(super) fn next_lane(&mut self) {
        if self.lanes.len() > 1
            && let Some(lane) = self.lanes.pop_front()
            && !lane.heads.is_empty()
        {
            self.lanes.push_back(lane);
        }
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Id> + use<> {
        std::mem::take(self).lanes.into_iter().flat_map(|lane| lane.heads)
    }
}
