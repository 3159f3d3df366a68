//! The little of FlexBuffers that options need. The `flexbuffers` crate panics on some damaged data.

use inseam_ir::Attrs;

use super::Width;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;

/// No op has more options.
const MAX_ENTRIES: usize = 256;

/// The numbers and booleans in a map, all as floats. `None` if the data is no such map.
pub fn flex_numbers(data: &[u8]) -> Option<Attrs> {
    let read = |at: usize, size: usize, signed: bool| {
        let bytes = data.get(at..at.checked_add(size)?).filter(|_| (1..=8).contains(&size))?;
        Some(Width { size, signed }.read(bytes))
    };
    // Offsets count backwards from where they are stored.
    let follow = |at: usize, size: usize| at.checked_sub(read(at, size, false)? as usize);
    let &[.., root_type, root_size] = data else { return None };
    (root_type >> 2 == MAP).then_some(())?;
    let (size, root_size) = (1 << (root_type & 3), usize::from(root_size));
    let values = follow(data.len().checked_sub(2 + root_size)?, root_size)?;
    let keys = follow(values.checked_sub(3 * size)?, size)?;
    let key_size = Some(read(values - 2 * size, size, false)? as usize).filter(|&size| size <= 8)?;
    let count = Some(read(values - size, size, false)? as usize).filter(|&count| count <= MAX_ENTRIES)?;
    let mut numbers = Attrs::new();
    for index in 0..count {
        let key = data.get(follow(keys + index * key_size, key_size)?..)?.split(|&byte| byte == 0).next()?;
        let kind = data.get(values + count * size + index)? >> 2;
        let bits = read(values + index * size, size, kind == INT)?;
        let number = match (kind, size) {
            (INT | UINT | BOOL, _) => bits as f64,
            (FLOAT, 4) => f32::from_bits(bits as u32).into(),
            (FLOAT, 8) => f64::from_bits(bits as u64),
            _ => continue,
        };
        numbers.set(std::str::from_utf8(key).ok()?, number);
    }
    Some(numbers)
}
