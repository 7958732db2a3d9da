//! Compares the twelve fingerprints of a bucket with one fingerprint at once.
//!
//! The fingerprints are the low bytes of a 128-bit control word that was loaded atomically, so the
//! intrinsics work on a private copy and never on shared memory.

pub(super) const WAYS: usize = 12;
const ALL_WAYS: u32 = (1 << WAYS) - 1;

/// A set of ways, which iterates from the lowest.
pub(super) struct Ways(u32);

impl Iterator for Ways {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let way = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(way)
    }
}

/// The ways of `control` that hold `fingerprint`.
#[inline]
pub(super) fn matching(control: u128, fingerprint: u8) -> Ways {
    Ways(equal_bytes(control, fingerprint) & ALL_WAYS)
}

/// [`matching`] straight from shared memory, which saves moving two words into a vector. Rust has
/// no atomic vector load, but the instruction reads each byte atomically, and each stands alone.
///
/// # Safety
///
/// `control` is aligned to sixteen bytes.
#[cfg(all(
    target_arch = "x86_64",
    target_pointer_width = "64",
    target_feature = "sse2",
    not(any(loom, miri))
))]
#[inline(always)]
pub(super) unsafe fn matching_in_place<const WORDS: usize>(
    control: &[crate::sync::AtomicUsize; WORDS],
    byte: u8,
    least: u8,
) -> Ways {
    use core::arch::x86_64::{_mm_max_epu8, _mm_movemask_epi8, _mm_set1_epi8, _mm_set1_epi32};

    const { assert!(WORDS * size_of::<usize>() == 16) };
    // SAFETY: SSE2 is enabled at compile time, and the block only reads the sixteen bytes. It is not
    // `pure`, since other threads write them.
    unsafe {
        let bytes = _mm_set1_epi32((u32::from(byte) * 0x0101_0101) as i32);
        let mut equal = _mm_max_epu8(bytes, _mm_set1_epi8(least as i8));
        core::arch::asm!(
            // Mixing the two encodings can stall.
            core::cfg_select! {
                target_feature = "avx" => "vpcmpeqb {equal}, {equal}, [{control:r}]",
                _ => "pcmpeqb {equal}, [{control:r}]",
            },
            equal = inout(xmm_reg) equal,
            control = in(reg) control.as_ptr(),
            options(readonly, nostack, preserves_flags),
        );
        Ways(_mm_movemask_epi8(equal) as u32 & ALL_WAYS)
    }
}

core::cfg_select! {
    all(target_arch = "x86_64", target_feature = "sse2") => {
        #[inline]
        fn equal_bytes(control: u128, fingerprint: u8) -> u32 {
            use core::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set_epi64x, _mm_set1_epi8};

            // SAFETY: SSE2 is enabled at compile time.
            unsafe {
                let bytes = _mm_set_epi64x((control >> 64) as i64, control as i64);
                _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(fingerprint as i8))) as u32
            }
        }
    }
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little") => {
        #[inline]
        fn equal_bytes(control: u128, fingerprint: u8) -> u32 {
            use core::arch::aarch64::{vaddv_u8, vand_u8, vceq_u8, vcreate_u8, vdup_n_u8};

            // NEON has no move-mask: give each byte its own bit, and add them up.
            // SAFETY: NEON is enabled at compile time.
            let half = |word: u64| unsafe {
                let equal = vceq_u8(vcreate_u8(word), vdup_n_u8(fingerprint));
                u32::from(vaddv_u8(vand_u8(equal, vcreate_u8(0x8040_2010_0804_0201))))
            };
            half(control as u64) | half((control >> 64) as u64) << 8
        }
    }
    _ => {
        use self::portable as equal_bytes;
    }
}

/// Bit `n` of the result says whether byte `n` of `control` is `fingerprint`.
#[allow(dead_code, reason = "on targets with vectors, only the tests call it")]
#[inline]
fn portable(control: u128, fingerprint: u8) -> u32 {
    const LOW_SEVEN: u64 = u64::from_le_bytes([0x7F; 8]);
    /// Multiplying by this moves the top bit of byte `n` to bit `56 + n`.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    let half = |word: u64| {
        let differences = word ^ u64::from_le_bytes([fingerprint; 8]);
        let zero = !(((differences & LOW_SEVEN) + LOW_SEVEN) | differences | LOW_SEVEN);
        (zero.wrapping_mul(GATHER) >> 56) as u32
    };
    half(control as u64) | half((control >> 64) as u64) << 8
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::Xoshiro256PlusPlus;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn vector_and_portable_matching_agree_with_a_loop() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for fingerprint in (0..=u8::MAX).cycle().take(50_000) {
            // Near misses are what trips word-at-a-time tricks.
            let near =
                [fingerprint, fingerprint ^ 1, fingerprint ^ 0x80, 0, 0xFF, rng.next_u32() as u8];
            let bytes: [u8; 16] = core::array::from_fn(|_| near[rng.next_u32() as usize % 6]);
            let expected =
                (0..16).map(|way| u32::from(bytes[way] == fingerprint) << way).sum::<u32>();
            let control = u128::from_le_bytes(bytes);
            assert_eq!(equal_bytes(control, fingerprint), expected);
            assert_eq!(portable(control, fingerprint), expected);
            assert!(
                matching(control, fingerprint)
                    .eq((0..WAYS).filter(|&way| bytes[way] == fingerprint))
            );
        }
    }
}
