//! Parquet keeps only flat values. Levels beside them say where the nulls and the lists are.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use crate::arrays::pick;

/// A column of flat values, as a page needs it.
pub struct Leaf {
    /// The levels, encoded.
    pub levels: Vec<u8>,
    /// How many levels there are of each kind.
    pub count: usize,
    /// Its nulls are to be passed over.
    pub values: ArrayRef,
    /// How many times each value that is not null stands, if not once.
    pub runs: Option<Vec<u32>>,
}

/// A place in a nested column. It has a `row` unless something above it is null or empty.
#[derive(Clone, Copy)]
struct Slot {
    repetition: u32,
    definition: u32,
    row: Option<usize>,
}

pub fn leaves(array: &ArrayRef) -> Vec<Leaf> {
    if !matches!(array.data_type(), DataType::List(_) | DataType::Struct(_)) {
        return vec![flat(array)];
    }
    let slot = |row| Slot {
        repetition: 0,
        definition: 0,
        row: Some(row),
    };
    let mut found = Vec::new();
    nested(
        array,
        (0..array.len()).map(slot).collect(),
        (0, 0),
        &mut found,
    );
    found
}

fn flat(array: &ArrayRef) -> Leaf {
    let (mut levels, mut runs, mut values) = (Vec::new(), None, array.clone());
    with_length(&mut levels, |out| {
        if let Some(repeated) = array.as_run_opt::<Int32Type>() {
            values = repeated.values().clone();
            let (runs, mut start) = (runs.insert(Vec::new()), 0);
            let (mut level, mut since) = (u32::from(values.is_valid(0)), 0);
            for (run, &end) in repeated.run_ends().values().iter().enumerate() {
                if u32::from(values.is_valid(run)) != level {
                    push_run(level, (start - since) as usize, 1, out);
                    (level, since) = (1 - level, start);
                }
                runs.extend((level == 1).then_some((end - start) as u32));
                start = end;
            }
            push_run(level, (start - since) as usize, 1, out);
        } else {
            match array.logical_nulls() {
                Some(nulls) if nulls.null_count() == array.len() => {
                    push_run(0, array.len(), 1, out)
                }
                Some(nulls) if nulls.null_count() > 0 => {
                    encode(&nulls.iter().map(u32::from).collect::<Vec<_>>(), 1, out);
                }
                _ => push_run(1, array.len(), 1, out),
            }
        }
    });
    Leaf {
        levels,
        count: array.len(),
        values,
        runs,
    }
}

/// `highest` are the repetition and definition levels that the columns above can reach.
fn nested(array: &ArrayRef, mut slots: Vec<Slot>, highest: (u32, u32), found: &mut Vec<Leaf>) {
    let (repetition, definition) = (highest.0, highest.1 + 1);
    for slot in &mut slots {
        slot.row = slot.row.filter(|&row| array.is_valid(row));
        slot.definition += u32::from(slot.row.is_some());
    }
    if let Some(whole) = array.as_struct_opt() {
        for member in whole.columns() {
            nested(member, slots.clone(), (repetition, definition), found);
        }
    } else if let Some(lists) = array.as_list_opt::<i32>() {
        let (ends, mut inner) = (lists.value_offsets(), Vec::new());
        for slot in slots {
            let range = slot.row.map_or(0..0, |row| ends[row]..ends[row + 1]);
            inner.extend(range.is_empty().then_some(Slot { row: None, ..slot }));
            inner.extend(range.clone().map(|at| Slot {
                repetition: if at == range.start {
                    slot.repetition
                } else {
                    repetition + 1
                },
                definition: definition + 1,
                row: Some(at as usize),
            }));
        }
        nested(
            lists.values(),
            inner,
            (repetition + 1, definition + 1),
            found,
        );
    } else {
        let mut levels = Vec::new();
        let mut write = |highest: u32, level: fn(&Slot) -> u32| {
            let all: Vec<_> = slots.iter().map(level).collect();
            with_length(&mut levels, |out| encode(&all, highest.ilog2() + 1, out));
        };
        if repetition > 0 {
            write(repetition, |slot| slot.repetition);
        }
        write(definition, |slot| slot.definition);
        let rows: Vec<_> = slots.iter().filter_map(|slot| slot.row).collect();
        found.push(Leaf {
            levels,
            count: slots.len(),
            values: pick(array, &rows),
            runs: None,
        });
    }
}

fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Parquet's mix of runs and packed bits. Here a page is all one or all the other.
pub fn encode(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let changes = values
        .iter()
        .zip(values.iter().skip(1))
        .filter(|(one, next)| one != next)
        .count();
    if changes * 16 <= values.len() * width.min(4) as usize {
        for run in values.chunk_by(u32::eq) {
            push_run(run[0], run.len(), width, out);
        }
        return;
    }
    for group in values.chunks(63 * 8) {
        let eights = group.len().div_ceil(8);
        out.push((eights << 1 | 1) as u8);
        let end = out.len() + eights * width as usize;
        pack_bits(group, width, out);
        out.resize(end, 0);
    }
}

pub fn push_run(value: u32, length: usize, width: u32, out: &mut Vec<u8>) {
    let mut header = length << 1;
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

pub fn pack_bits(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let (mut bits, mut filled) = (0u64, 0);
    for &value in values {
        bits |= u64::from(value) << filled;
        filled += width;
        if filled >= 32 {
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            (bits, filled) = (bits >> 32, filled - 32);
        }
    }
    out.extend_from_slice(&bits.to_le_bytes()[..filled.div_ceil(8) as usize]);
}
