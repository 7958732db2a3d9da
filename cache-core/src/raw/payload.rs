//! The two ways in which a key and a value follow an entry's header.
//!
//! ```text
//! typed:  header | key | value
//! bytes:  header | lengths | key's bytes | value's bytes | padding
//! ```

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::{self, NonNull};

use super::blob::{Blob, as_bytes, is_bytes};
use super::poison::poison;
use super::slot::{Header, Slot};

#[repr(C)]
pub(super) struct Body<K, V> {
    header: Header,
    key: K,
    value: V,
}

/// The key's length in the low bits, and the value's above.
#[derive(Clone, Copy)]
struct Lengths(u64);

const KEY_BITS: u32 = 24;
pub(crate) const MAX_KEY_BYTES: usize = (1 << KEY_BITS) - 1;
pub(crate) const MAX_VALUE_BYTES: u64 = u64::MAX >> KEY_BITS;
/// From the header's start to the key's first byte.
pub(crate) const BYTES_OFFSET: usize = size_of::<Header>() + size_of::<Lengths>();

/// Whether [`Slot::drop_payload`] has anything to do. For loom and AddressSanitizer it always has:
/// it is how they learn that an entry is gone.
#[inline]
pub(crate) fn needs_drop<K, V>() -> bool {
    core::mem::needs_drop::<(K, V)>() && !is_bytes::<K, V>() || cfg!(any(loom, asan))
}

/// # Safety
///
/// The slot is unused, and from `header` on has room for a `Body`, or for [`BYTES_OFFSET`] and the
/// bytes.
#[inline(always)]
pub(super) unsafe fn write<K, V>(header: NonNull<u8>, key: K, value: V) {
    let Some((key_bytes, value_bytes)) = as_bytes(&key, &value) else {
        let body = header.cast::<Body<K, V>>().as_ptr();
        // SAFETY: the caller vouches for the room.
        unsafe {
            (&raw mut (*body).key).write(key);
            (&raw mut (*body).value).write(value);
        }
        return;
    };
    let (key_len, value_len) = (key_bytes.len(), value_bytes.len());
    assert!(key_len <= MAX_KEY_BYTES && value_len as u64 <= MAX_VALUE_BYTES);
    // SAFETY: the caller vouches for the room, and nothing borrows an unused slot.
    unsafe {
        let lengths = Lengths((value_len as u64) << KEY_BITS | key_len as u64);
        header.add(size_of::<Header>()).cast().write(lengths);
        let start = header.add(BYTES_OFFSET).as_ptr();
        ptr::copy_nonoverlapping(key_bytes.as_ptr(), start, key_len);
        ptr::copy_nonoverlapping(value_bytes.as_ptr(), start.add(key_len), value_len);
    }
}

impl<'a> Slot<'a> {
    /// # Safety
    ///
    /// The slot was written with a `K` and a `V`, and they are not dropped during `'a`.
    #[inline]
    pub(crate) unsafe fn entry<K, V>(self) -> Entry<'a, K, V> {
        Entry { slot: self, payload: PhantomData }
    }

    /// Moves a typed entry, with all its parts, to the slot at `address`. Its links stay readable here.
    ///
    /// # Safety
    ///
    /// The slot was written with a `K` and a `V`, which nothing will use here again, and no other thread
    /// can reach it. The one at `address` is unused, and of the same class.
    pub(crate) unsafe fn move_to<K, V>(self, address: NonNull<u8>) {
        self.header().payload.write();
        let lead = self.header().shape.lead();
        // SAFETY: each slot has the parts before its header, and the body from there on.
        unsafe {
            address
                .sub(lead)
                .copy_from_nonoverlapping(self.address().sub(lead), lead + size_of::<Body<K, V>>())
        };
    }

    /// Drops the key and the value, even if one of them panics. The metadata stays readable.
    ///
    /// # Safety
    ///
    /// The slot was written with a `K` and a `V`, and nothing will use them again.
    pub(crate) unsafe fn drop_payload<K, V>(self) {
        struct Field<T>(*mut T);

        impl<T> Drop for Field<T> {
            fn drop(&mut self) {
                // SAFETY: the caller of `drop_payload` gave the field up.
                unsafe { self.0.drop_in_place() }
            }
        }

        // SAFETY: the payload is still whole.
        let end = unsafe { self.entry::<K, V>() }.bytes_end().unwrap_or(size_of::<Body<K, V>>());
        self.header().payload.write();
        if !is_bytes::<K, V>() {
            let body = self.address().cast::<Body<K, V>>().as_ptr();
            // SAFETY: the slot holds a `Body<K, V>`.
            drop(unsafe { (Field(&raw mut (*body).key), Field(&raw mut (*body).value)) });
        }
        // SAFETY: the payload follows the header.
        poison(unsafe { self.address().add(size_of::<Header>()) }, end - size_of::<Header>());
    }
}

/// A slot whose key and value may be read for `'a`.
pub(crate) struct Entry<'a, K, V> {
    pub(crate) slot: Slot<'a>,
    payload: PhantomData<&'a (K, V)>,
}

impl<'a, K, V> Entry<'a, K, V> {
    /// The key's and the value's bytes, if they are stored as such.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> Option<(&'a [u8], &'a [u8])> {
        self.slot.header().payload.read();
        // SAFETY: `write` put the lengths there, and that many bytes after them.
        is_bytes::<K, V>().then(|| unsafe {
            let header = self.slot.address();
            let Lengths(lengths) = header.add(size_of::<Header>()).cast().read();
            let key_len = lengths as usize & MAX_KEY_BYTES;
            let key = header.add(BYTES_OFFSET);
            let slice = |start, len| NonNull::slice_from_raw_parts(start, len).as_ref();
            (slice(key, key_len), slice(key.add(key_len), (lengths >> KEY_BITS) as usize))
        })
    }

    /// From the header's start to the end of the value's bytes.
    #[inline]
    pub(crate) fn bytes_end(&self) -> Option<usize> {
        self.bytes().map(|(key, value)| BYTES_OFFSET + key.len() + value.len())
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> Lent<'a, K> {
        match self.bytes() {
            Some((key, _)) => Lent::bytes(key),
            // SAFETY: the slot holds a `Body<K, V>`.
            None => Lent(Loan::Typed(unsafe { &self.body().as_ref().key })),
        }
    }

    #[inline(always)]
    pub(crate) fn value(&self) -> Lent<'a, V> {
        match self.bytes() {
            Some((_, value)) => Lent::bytes(value),
            // SAFETY: the slot holds a `Body<K, V>`.
            None => Lent(Loan::Typed(unsafe { &self.body().as_ref().value })),
        }
    }

    #[inline(always)]
    fn body(&self) -> NonNull<Body<K, V>> {
        self.slot.address().cast()
    }
}

/// An entry's key or value.
pub(crate) struct Lent<'a, T>(Loan<'a, T>);

enum Loan<'a, T> {
    Typed(&'a T),
    /// Only if `T` is `Blob`.
    Bytes(ManuallyDrop<Blob>),
}

impl<'a, T> Lent<'a, T> {
    #[inline(always)]
    fn bytes(bytes: &'a [u8]) -> Self {
        // SAFETY: the blob cannot leave `self`, which lives no longer than `'a`.
        Self(Loan::Bytes(ManuallyDrop::new(unsafe { Blob::lend(bytes) })))
    }
}

impl<T> Deref for Lent<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match &self.0 {
            Loan::Typed(typed) => typed,
            // SAFETY: `T` is `Blob`.
            Loan::Bytes(blob) => unsafe { &*ptr::from_ref::<Blob>(blob).cast() },
        }
    }
}
