//! Bytes that slow readers keep alive. They count once, however many readers wait for them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Budget, Charge, Exhausted, Holder};

/// An answer of any size can be given, though only a few of the largest at once.
const LARGEST_PART: usize = 4;
/// Commas and brackets between an answer's parts.
const TINY_BYTES: usize = 64;

/// By address, which no other bytes can have while these are pinned.
#[derive(Default)]
pub(super) struct Pins(Mutex<HashMap<usize, Weak<Pinned>>>);

pub struct Pinned {
    bytes: Bytes,
    charge: Charge,
}

impl Budget {
    /// Charges `holder` for `bytes`, unless they are pinned already.
    pub fn pin(self: &Arc<Self>, holder: &Holder, bytes: &Bytes) -> Result<Arc<Pinned>, Exhausted> {
        let mut pins = self.pins.0.lock();
        if let Some(pinned) = pins.get(&bytes.as_ptr().addr()).and_then(Weak::upgrade) {
            return Ok(pinned);
        }
        let charge = self.take(holder, bytes.len().min(self.total / LARGEST_PART))?;
        let pinned = Arc::new(Pinned { bytes: bytes.clone(), charge });
        pins.insert(bytes.as_ptr().addr(), Arc::downgrade(&pinned));
        Ok(pinned)
    }

    /// Pins an answer's pieces, up to the most that one answer counts for.
    pub fn pin_answer(self: &Arc<Self>, holder: &Holder, pieces: &[Bytes]) -> Result<Vec<Arc<Pinned>>, Exhausted> {
        let mut room = self.total / LARGEST_PART;
        let counts = |piece: &&Bytes| {
            let had_room = room > 0;
            room = room.saturating_sub(piece.len());
            had_room
        };
        pieces
            .iter()
            .filter(|piece| piece.len() > TINY_BYTES)
            .take_while(counts)
            .map(|it| self.pin(holder, it))
            .collect()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (mut pins, address) = (self.charge.budget.pins.0.lock(), self.bytes.as_ptr().addr());
        // Another reader may have pinned them anew meanwhile.
        if pins.get(&address).is_some_and(|pinned| pinned.strong_count() == 0) {
            pins.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_bytes_count_once_until_their_last_reader_is_done() {
        let budget = Arc::new(Budget::new("--flag", 1000, Arc::default()));
        let (holder, bytes) = (Holder { team: Default::default(), login: None }, Bytes::from(vec![0; 100]));
        let mut readers: Vec<_> = (0..50).map(|_| budget.pin(&holder, &bytes.clone()).unwrap()).collect();
        let copy = budget.pin(&holder, &Bytes::copy_from_slice(&bytes)).unwrap();
        readers.truncate(1);
        assert_eq!(budget.held(), 200);
        drop((readers, copy));
        assert_eq!((budget.held(), budget.pins.0.lock().len()), (0, 0));
    }
}
