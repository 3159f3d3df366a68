use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;

use inseam_ir::{Attr, Attrs, Bytes};

use super::{Field, Kind, Layout, UNKNOWN_FIELDS, Width};
use crate::error::{Result, unwritable};

/// What the schema asks of buffers, so that vector kernels can read weights in place.
const DATA_ALIGNMENT: usize = 16;

/// Lays tables out front to back. Byte vectors come last and are never copied, so weights stream to the output.
#[derive(Default)]
pub struct Encoder {
    head: Vec<u8>,
    vtables: HashMap<Vec<u8>, usize>,
    /// Each with the position of the field that refers to it.
    vectors: Vec<(usize, Bytes)>,
    appended: Vec<(usize, Bytes)>,
    /// What follows the head, by position in the file.
    tail: Vec<(usize, Bytes)>,
    /// Lists of tables that have been laid out on their own, and wait for the field of that name.
    lists: Vec<(&'static str, Encoder)>,
}

/// A field that is about to be written.
struct Slot<'a> {
    number: usize,
    inline: Vec<u8>,
    child: Option<(&'a Field, &'a Attr)>,
}

impl Encoder {
    pub fn new(root: &Attrs, layout: Layout, identifier: [u8; 4]) -> Result<Encoder> {
        Encoder::default().finish(root, layout, identifier)
    }

    /// Lays out a long list one table at a time, so that they need not all exist at once. `parent` gets a mark in its
    /// place, and must be part of what is given to [`Encoder::finish`].
    pub fn put_list(
        &mut self,
        parent: &mut Attrs,
        (name, layout): (&'static str, Layout),
        count: usize,
        tables: impl Iterator<Item = Result<Attrs>>,
    ) -> Result<()> {
        let mut list = Encoder::default();
        list.tables(count, tables, layout)?;
        parent.set(name, self.lists.len() as i64);
        self.lists.push((name, list));
        Ok(())
    }

    pub fn finish(mut self, root: &Attrs, layout: Layout, identifier: [u8; 4]) -> Result<Encoder> {
        self.head = [[0; 4], identifier].concat();
        let start = self.table(root, layout)?;
        self.point(0, start);
        self.place_tail()?;
        Ok(self)
    }

    pub fn size(&self) -> usize {
        self.tail.last().map_or(self.head.len(), |(at, bytes)| at + bytes.len())
    }

    pub fn write(&self, out: &mut impl io::Write) -> io::Result<()> {
        out.write_all(&self.head)?;
        let mut position = self.head.len();
        for (at, bytes) in &self.tail {
            out.write_all(&[0; DATA_ALIGNMENT][..at - position])?;
            out.write_all(bytes)?;
            position = at + bytes.len();
        }
        Ok(())
    }

    fn place_tail(&mut self) -> Result<()> {
        for (field, bytes) in std::mem::take(&mut self.vectors) {
            let at = (self.size() + 4).next_multiple_of(DATA_ALIGNMENT);
            self.point(field, at - 4);
            self.tail.push((at - 4, Bytes::copy_from_slice(&(bytes.len() as u32).to_le_bytes())));
            self.tail.push((at, bytes));
        }
        if self.size() >= i32::MAX as usize {
            return Err(unwritable!("its tables exceed the 2 GB that a flatbuffer can hold"));
        }
        for (field, bytes) in std::mem::take(&mut self.appended) {
            let at = self.size().next_multiple_of(DATA_ALIGNMENT);
            self.head[field..field + 8].copy_from_slice(&(at as u64).to_le_bytes());
            self.tail.push((at, bytes));
        }
        Ok(())
    }

    /// Pads so that what follows a four-byte prefix is aligned.
    fn align_after_prefix(&mut self, alignment: usize) -> usize {
        self.head.resize((self.head.len() + 4).next_multiple_of(alignment.max(4)) - 4, 0);
        self.head.len()
    }

    fn point(&mut self, field: usize, target: usize) {
        self.head[field..field + 4].copy_from_slice(&((target - field) as u32).to_le_bytes());
    }

    fn table(&mut self, attrs: &Attrs, layout: Layout) -> Result<usize> {
        let mut slots = slots(attrs, layout)?;
        slots.sort_by_key(|slot| Reverse(slot.inline.len()));
        let vtable = self.vtable(&slots);
        let start = self.align_after_prefix(slots.first().map_or(4, |slot| slot.inline.len()));
        self.head.extend(((start - vtable) as u32).to_le_bytes());
        let mut children = Vec::new();
        for slot in &slots {
            children.extend(slot.child.map(|child| (slot.number, self.head.len(), child)));
            self.head.extend(&slot.inline);
        }
        for (number, at, (field, value)) in children {
            let tag = number.checked_sub(1).and_then(|before| attrs.int(layout[before].name)).unwrap_or(0);
            self.child(at, field, tag as u8, value).map_err(|error| error.within(field.name))?;
        }
        Ok(start)
    }

    fn vtable(&mut self, slots: &[Slot<'_>]) -> usize {
        let mut entries = vec![0u16; slots.iter().map(|slot| slot.number + 3).max().unwrap_or(2)];
        let mut size = 4;
        for slot in slots {
            entries[slot.number + 2] = size;
            size += slot.inline.len() as u16;
        }
        (entries[0], entries[1]) = (2 * entries.len() as u16, size);
        let bytes: Vec<u8> = entries.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        *self.vtables.entry(bytes).or_insert_with_key(|bytes| {
            let at = self.head.len().next_multiple_of(2);
            self.head.resize(at, 0);
            self.head.extend(bytes);
            at
        })
    }

    fn child(&mut self, at: usize, field: &Field, tag: u8, value: &Attr) -> Result<()> {
        let target = match (field.kind, value) {
            (Kind::Bytes | Kind::Position, Attr::Bytes(bytes)) => {
                let list = if matches!(field.kind, Kind::Bytes) { &mut self.vectors } else { &mut self.appended };
                list.push((at, bytes.clone()));
                return Ok(());
            }
            (Kind::Table(layout), Attr::Dict(table)) => self.table(table, layout)?,
            (Kind::Union(layout), Attr::Dict(table)) => self.table(table, layout(tag))?,
            (Kind::Tables(layout), Attr::List(tables)) => {
                let table = |entry: &Attr| match entry {
                    Attr::Dict(table) => Ok(table.clone()),
                    other => Err(unwritable!("{other} is no table")),
                };
                self.tables(tables.len(), tables.iter().map(table), layout)?
            }
            (Kind::Tables(_), &Attr::Int(index))
                if let Some((name, list)) = self.lists.get_mut(index as usize)
                    && *name == field.name =>
            {
                let list = std::mem::take(list);
                self.place_list(list)
            }
            (Kind::Str, Attr::Str(text)) => self.string(text.as_bytes()),
            (Kind::Str, Attr::Bytes(text)) => self.string(text),
            (Kind::Strs, Attr::List(texts)) => self.strings(texts)?,
            (Kind::Ints(width), Attr::Ints(values)) => {
                let start = self.vector(values.len(), width.size);
                for &value in values {
                    self.head.extend(&fitted(value, width)?[..width.size]);
                }
                start
            }
            (Kind::Floats, Attr::Floats(values)) => {
                let start = self.vector(values.len(), 4);
                self.head.extend(values.iter().flat_map(|&value| (value as f32).to_le_bytes()));
                start
            }
            _ => return Err(unwritable!("it cannot be {value}")),
        };
        self.point(at, target);
        Ok(())
    }

    fn vector(&mut self, count: usize, alignment: usize) -> usize {
        let start = self.align_after_prefix(alignment);
        self.head.extend((count as u32).to_le_bytes());
        start
    }

    fn string(&mut self, text: &[u8]) -> usize {
        let start = self.vector(text.len(), 1);
        self.head.extend(text.iter().chain(&[0]));
        start
    }

    fn strings(&mut self, texts: &[Attr]) -> Result<usize> {
        let start = self.vector(texts.len(), 4);
        self.head.resize(start + 4 + 4 * texts.len(), 0);
        let each = super::string("");
        texts.iter().enumerate().try_for_each(|(index, text)| self.child(start + 4 + 4 * index, &each, 0, text))?;
        Ok(start)
    }

    fn tables(&mut self, count: usize, tables: impl Iterator<Item = Result<Attrs>>, layout: Layout) -> Result<usize> {
        let start = self.vector(count, 4);
        self.head.resize(start + 4 + 4 * count, 0);
        for (index, table) in tables.enumerate() {
            let target = self.table(&table?, layout).map_err(|error| error.within(format_args!("entry {index}")))?;
            self.point(start + 4 + 4 * index, target);
        }
        Ok(start)
    }

    /// Offsets are relative, so a list is right wherever its widest numbers stay aligned.
    fn place_list(&mut self, list: Encoder) -> usize {
        let start = self.head.len().next_multiple_of(size_of::<u64>());
        self.head.resize(start, 0);
        self.head.extend(list.head);
        let moved = |(field, bytes): (usize, Bytes)| (start + field, bytes);
        self.vectors.extend(list.vectors.into_iter().map(moved));
        self.appended.extend(list.appended.into_iter().map(moved));
        start
    }
}

/// Entries that the layout does not name are the caller's own, and are not written.
fn slots(attrs: &Attrs, layout: Layout) -> Result<Vec<Slot<'_>>> {
    let mut slots = Vec::new();
    for (number, field) in layout.iter().enumerate() {
        let Some(value) = attrs.get(field.name) else { continue };
        match (field.width(), value) {
            (Some(width), Attr::Bytes(_)) if matches!(field.kind, Kind::Position) => {
                slots.push(Slot { number, inline: vec![0; width.size], child: Some((field, value)) });
            }
            (Some(width), _) => {
                let bits = scalar_bits(field, value).ok_or_else(|| unwritable!("{} cannot be {value}", field.name))?;
                let inline = fitted(bits, width).map_err(|error| error.within(field.name))?[..width.size].to_vec();
                slots.extend((bits != field.default).then_some(Slot { number, inline, child: None }));
            }
            _ if field.omit_empty && *value == field.default_value() => {}
            _ => slots.push(Slot { number, inline: vec![0; 4], child: Some((field, value)) }),
        }
    }
    for (name, value) in attrs.dict(UNKNOWN_FIELDS).iter().flat_map(|fields| fields.iter()) {
        let (Ok(number), Attr::Bytes(bytes)) = (name.parse::<u8>(), value) else {
            return Err(unwritable!("field {name} is newer than this version of inseam, and may point at more data"));
        };
        let mut inline = bytes.to_vec();
        inline.resize(bytes.len().next_power_of_two().min(8), 0);
        slots.push(Slot { number: number.into(), inline, child: None });
    }
    Ok(slots)
}

fn scalar_bits(field: &Field, value: &Attr) -> Option<i64> {
    match (field.kind, value) {
        (Kind::Float, Attr::Float(value)) => Some((*value as f32).to_bits().into()),
        (Kind::Float, Attr::Int(value)) => Some((*value as f32).to_bits().into()),
        (Kind::Enum(_, names), Attr::Str(name)) => names.iter().position(|other| *other == &**name).map(|at| at as i64),
        (Kind::Bool, Attr::Bool(value)) => Some((*value).into()),
        (Kind::Int(_) | Kind::Enum(..) | Kind::Position, Attr::Int(value)) => Some(*value),
        _ => None,
    }
}

fn fitted(value: i64, width: Width) -> Result<[u8; 8]> {
    if width.wrap(value) == value {
        Ok(value.to_le_bytes())
    } else {
        Err(unwritable!("{value} does not fit in {} bits", 8 * width.size))
    }
}
