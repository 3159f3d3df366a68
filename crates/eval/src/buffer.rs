//! Memory for tensors. Running out of it is an error, not an abort.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use inseam_ir::{Bytes, Element, Tensor};

use crate::error::{Result, fail};

/// The most bytes that one tensor, or one kernel's working copy of it, may take.
const MAX_BYTES: u64 = 1 << 32;
pub const CACHE_LINE: usize = 64;

/// Fails if no tensor may be so large.
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes as u64 > MAX_BYTES { too_large(bytes) } else { Ok(()) }
}

fn too_large<T>(bytes: usize) -> Result<T> {
    fail!(Limit, "a tensor of {bytes} bytes is too large to allocate")
}

/// `count` zeros.
pub fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    check_size(bytes)?;
    bytemuck::try_zeroed_vec(count).or_else(|()| too_large(bytes))
}

/// How many bytes of dropped buffers are kept, and in how many buffers. Smaller ones are quickly zeroed.
const MAX_SPARE_BYTES: usize = 1 << 25;
const MAX_SPARES: usize = 48;
const MIN_SPARE_BYTES: usize = 1 << 12;

fn spares() -> MutexGuard<'static, Vec<Vec<u8>>> {
    static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Bytes that start on a cache line.
#[derive(Default)]
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Result<Buffer> {
        Ok(Buffer::within(zeroed(len.saturating_add(CACHE_LINE))?, len))
    }

    /// For many tensors together.
    pub fn of_any_size(len: usize) -> Result<Buffer> {
        let Ok(storage) = bytemuck::try_zeroed_vec(len + CACHE_LINE) else {
            fail!(Limit, "there is no room for {len} bytes of tensors at once")
        };
        Ok(Buffer::within(storage, len))
    }

    /// With arbitrary contents. The latest that was dropped is likeliest to be in the cache.
    pub fn recycled(len: usize) -> Result<Buffer> {
        let needed = len.saturating_add(CACHE_LINE);
        let fits = |spare: &Vec<u8>| (needed..=needed.saturating_add(needed / 4)).contains(&spare.len());
        let spare = (needed >= MIN_SPARE_BYTES).then(spares).and_then(|mut spares| {
            let position = spares.iter().rposition(fits)?;
            Some(spares.remove(position))
        });
        spare.map_or_else(|| Buffer::zeroed(len), |storage| Ok(Buffer::within(storage, len)))
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Buffer> {
        let mut copy = Buffer::recycled(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    fn within(storage: Vec<u8>, len: usize) -> Buffer {
        Buffer { start: storage.as_ptr().addr().wrapping_neg() % CACHE_LINE, storage, len }
    }

    pub fn into_tensor(self, element: &Element, shape: &[usize]) -> Tensor {
        Tensor::from_bytes(element.clone(), shape.to_vec(), Bytes::from_owner(self)).expect("the buffer fits the shape")
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if (MIN_SPARE_BYTES..=MAX_SPARE_BYTES).contains(&self.storage.len()) {
            let mut spares = spares();
            spares.push(std::mem::take(&mut self.storage));
            while spares.len() > MAX_SPARES || spares.iter().map(Vec::len).sum::<usize>() > MAX_SPARE_BYTES {
                spares.remove(0);
            }
        }
    }
}

/// A buffer with arbitrary contents, which goes back to its thread's pool.
pub struct Scratch {
    buffer: Buffer,
    len: usize,
}

thread_local!(static POOL: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) });

/// Larger buffers are not worth holding on to.
const MAX_POOLED_BYTES: usize = 1 << 26;

impl Scratch {
    pub fn of<T>(count: usize) -> Result<Scratch> {
        let len = count.saturating_mul(size_of::<T>());
        let pooled = POOL.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len >= len);
        Ok(Scratch { buffer: pooled.map_or_else(|| Buffer::zeroed(len), Ok)?, len })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Scratch> {
        let mut copy = Scratch::of::<u8>(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.buffer.len <= MAX_POOLED_BYTES {
            POOL.with_borrow_mut(|pool| pool.push(std::mem::take(&mut self.buffer)));
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.len]
    }
}

/// Aligned bytes as elements.
pub fn view<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub fn view_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

pub fn is_aligned(tensor: &Tensor) -> bool {
    tensor.bytes().as_ptr().addr().is_multiple_of(tensor.dtype().size().clamp(1, 8))
}

/// The tensor, copied if its elements are misaligned, as they may be in a mapped file.
pub fn aligned(tensor: Tensor) -> Result<Tensor> {
    if is_aligned(&tensor) {
        return Ok(tensor);
    }
    Ok(Buffer::copy_of(tensor.bytes())?.into_tensor(tensor.element(), tensor.shape()))
}
