//! The chares that an event has woken.

/// A set of slots that empties in ascending order, so that neighbours fall into ranges.
pub(super) struct WakeSet {
    words: Vec<u64>,
    /// No word outside this range has a bit set, and the first in it has.
    low: usize,
    high: usize,
}

impl WakeSet {
    pub fn new(slots: usize) -> Self {
        Self { words: vec![0; slots.div_ceil(64)], low: usize::MAX, high: 0 }
    }

    #[inline(always)]
    pub fn insert(&mut self, slot: u32) {
        let index = slot as usize / 64;
        let word = &mut self.words[index];
        if std::mem::replace(word, *word | 1 << (slot % 64)) == 0 {
            (self.low, self.high) = (self.low.min(index), self.high.max(index + 1));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.high == 0
    }

    pub fn len(&self) -> u32 {
        self.words[self.low.min(self.high)..self.high].iter().map(|word| word.count_ones()).sum()
    }

    pub fn first(&self) -> Option<u32> {
        (!self.is_empty()).then(|| self.low as u32 * 64 + self.words[self.low].trailing_zeros())
    }

    /// Takes out the slots before `end`.
    pub fn drain(&mut self, end: u32, mut visit: impl FnMut(u32)) {
        for index in self.low..self.high {
            let mut word = std::mem::take(&mut self.words[index]);
            while word != 0 {
                let slot = index as u32 * 64 + word.trailing_zeros();
                if slot >= end {
                    (self.words[index], self.low) = (word, index);
                    return;
                }
                visit(slot);
                word &= word - 1;
            }
        }
        (self.low, self.high) = (usize::MAX, 0);
    }
}
