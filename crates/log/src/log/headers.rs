//! Listing batches without reading their records.

use std::ops::Range;

use kring_wire::BatchHeader;
use kring_wire::ids::Offset;

use super::Log;
use crate::StorageError;

impl Log {
    /// The first batch that holds `offsets.start` or a later offset. Then those after it in its
    /// segment that begin within `offsets`, as far as all have no more than `max_bytes`.
    pub async fn headers(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
    ) -> Result<Vec<BatchHeader>, StorageError> {
        let is_wanted = |found: &[BatchHeader], bytes: &mut usize, batch: &BatchHeader| {
            *bytes += batch.size;
            found.is_empty() || batch.base_offset < offsets.end && *bytes <= max_bytes
        };
        self.consistently(async || {
            let (mut found, mut bytes) = (Vec::new(), 0);
            let mut add = |batch: &BatchHeader| {
                let is_wanted = is_wanted(&found, &mut bytes, batch);
                found.extend(is_wanted.then_some(*batch));
                is_wanted
            };
            let recent = self
                .state
                .borrow_mut()
                .tail
                .headers(offsets.start)
                .map(|mut it| it.all(|batch| add(&batch)));
            if recent.is_none() {
                Box::pin(self.visit_stored(offsets.start, add)).await?;
            }
            Ok(found)
        })
        .await
    }

    /// Goes on while `visit` returns true, to the end of the first segment that has a batch for it.
    async fn visit_stored(
        &self,
        mut from: Offset,
        mut visit: impl FnMut(&BatchHeader) -> bool,
    ) -> Result<(), StorageError> {
        while from < self.readable_end()
            && let Some(segment) = self.reader_from(from).await?
        {
            match segment.find_offset(from).await? {
                Some((position, _)) => {
                    return segment.find(position, |_, it| !visit(it)).await.map(drop);
                }
                // Compaction has removed the rest of this segment.
                None => from = segment.until.max(from.next()),
            }
        }
        Ok(())
    }
}
