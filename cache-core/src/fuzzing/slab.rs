//! The slab, with slots of any geometry.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use crate::raw::directory::{Handle, SharedDirectory};
use crate::raw::slab::{Paging, SizeClass, Slab};
use crate::report::ClassMemory;

/// What a size class is made from: `lead` bytes, then an aligned `body`.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub lead: usize,
    pub body: Layout,
}

/// A slot in use.
#[derive(Debug)]
pub struct Lease(Handle);

pub struct SlabRig {
    slab: Slab,
    shared: SharedDirectory,
}

impl SlabRig {
    pub fn new(source: impl GlobalAlloc + Send + Sync + 'static) -> Self {
        let source = super::source(source);
        Self {
            slab: Slab::new(Paging::Doubling, &source, &source),
            shared: SharedDirectory::default(),
        }
    }

    /// A `class` must always come with the same geometry.
    pub fn allocate(&mut self, class: u8, Geometry { lead, body }: Geometry) -> Option<Lease> {
        let class = SizeClass::new(u16::from(class) + 1, lead, body);
        self.slab.allocate(class, &self.shared).ok().map(Lease)
    }

    /// # Safety
    ///
    /// The lease came from this rig.
    pub unsafe fn free(&mut self, lease: Lease) {
        // SAFETY: a lease is the only copy of its handle.
        unsafe { self.slab.free(lease.0) }
    }

    /// Where the slot's body starts.
    ///
    /// # Safety
    ///
    /// The lease came from this rig.
    pub unsafe fn body(&self, lease: &Lease) -> NonNull<u8> {
        self.slab.address(lease.0)
    }

    pub fn report(&self) -> Vec<ClassMemory> {
        let mut classes = Vec::new();
        self.slab.report(&mut classes);
        classes
    }

    /// Recounts the slab, and checks that the slots in use are those of `leases`.
    pub fn validate<'a>(&self, leases: impl Iterator<Item = &'a Lease>) {
        let mut handles: Vec<_> = leases.map(|lease| lease.0).collect();
        handles.sort_unstable();
        assert_eq!(self.slab.validate(), handles, "the slots in use are the leased ones");
    }
}
