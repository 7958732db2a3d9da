//! The requests, which are worked out as they are made, so that they take no memory.

use crate::contender::bytes::KEY_BYTES;

/// Each phase's mean value, in bytes. A value is within a quarter of it, either way.
pub const MEAN_SIZES: [u64; 4] = [100, 4 << 10, 600, 64 << 10];
pub const LARGEST_VALUE: usize = (64 << 10) * 5 / 4;
pub const PASSES: u64 = 6;
/// One key in this many stays hot after its phase, so the survivors are spread over all its pages.
const HOT_STRIDE: u64 = 20;
const PHASE_SHIFT: u32 = 56;

/// An entry. A phase numbers its working set first, and then its keys that are used once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    phase: usize,
    serial: u64,
}

impl Item {
    pub fn key(self) -> u64 {
        (self.phase as u64) << PHASE_SHIFT | self.serial
    }

    pub fn value_len(self) -> usize {
        let mean = MEAN_SIZES[self.phase];
        fastrand::Rng::with_seed(self.key()).u64(mean * 3 / 4..=mean * 5 / 4) as usize
    }

    pub fn bytes(self) -> u64 {
        KEY_BYTES + self.value_len() as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Working,
    UsedOnce,
    /// Of an earlier phase.
    Hot,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub budget: u64,
}

impl Load {
    /// The keys in a phase's working set, which is half the budget.
    pub fn working_keys(self, phase: usize) -> u64 {
        self.budget / 2 / (KEY_BYTES + MEAN_SIZES[phase])
    }

    /// One step of a pass: a key of the working set, a new key, and this step's share of the hot keys.
    pub fn step(self, phase: usize, pass: u64, step: u64) -> impl Iterator<Item = (Role, Item)> {
        let steps = self.working_keys(phase);
        let hot = (0..phase).flat_map(move |phase| {
            let keys = self.working_keys(phase).div_ceil(HOT_STRIDE);
            let before = |step| (u128::from(keys) * u128::from(step) / u128::from(steps)) as u64;
            let share = before(step)..before(step + 1);
            share.map(move |index| (Role::Hot, Item { phase, serial: index * HOT_STRIDE }))
        });
        let working = Item { phase, serial: step };
        let used_once = Item { phase, serial: (pass + 1) * steps + step };
        [(Role::Working, working), (Role::UsedOnce, used_once)].into_iter().chain(hot)
    }

    /// All that has been requested by the end of `last_phase`.
    pub fn items(self, last_phase: usize) -> impl Iterator<Item = Item> {
        (0..=last_phase).flat_map(move |phase| {
            (0..(PASSES + 1) * self.working_keys(phase)).map(move |serial| Item { phase, serial })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const LOAD: Load = Load { budget: 2 << 20 };

    fn pass(phase: usize, pass: u64, wanted: Role) -> Vec<Item> {
        let requests = (0..LOAD.working_keys(phase)).flat_map(|step| LOAD.step(phase, pass, step));
        requests.filter(|&(role, _)| role == wanted).map(|(_, item)| item).collect()
    }

    #[test]
    fn each_working_set_is_half_the_budget_and_is_the_same_in_each_pass() {
        for phase in 0..MEAN_SIZES.len() {
            let working = pass(phase, 0, Role::Working);
            let bytes: u64 = working.iter().map(|item| item.bytes()).sum();
            assert!(
                (0.44..0.56).contains(&(bytes as f64 / LOAD.budget as f64)),
                "{phase}: {bytes}"
            );
            assert!(working.iter().all(|item| item.value_len() <= LARGEST_VALUE));
            assert_eq!(working, pass(phase, PASSES - 1, Role::Working));
        }
    }

    #[test]
    fn each_pass_reads_a_twentieth_of_each_earlier_working_set() {
        let hot = pass(3, 2, Role::Hot);
        for phase in 0..3 {
            let of_phase = hot.iter().copied().filter(|item| item.phase == phase);
            assert!(of_phase.eq(pass(phase, 0, Role::Working).into_iter().step_by(20)));
        }
    }

    #[test]
    fn no_new_key_comes_twice_and_all_are_listed() {
        let mut seen = HashSet::new();
        for phase in 0..2 {
            let once = (0..PASSES).flat_map(|number| pass(phase, number, Role::UsedOnce));
            for item in once.chain(pass(phase, 0, Role::Working)) {
                assert!(seen.insert(item.key()), "{item:?}");
            }
        }
        assert_eq!(seen, LOAD.items(1).map(Item::key).collect());
    }
}
