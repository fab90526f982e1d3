//! Made-up JSON and VECTOR values: the bytes that their LOB holds, beside their text.

use fastrand::Rng;
use jiff::civil::date;

use super::{
    charset::Charset,
    content::prose,
    domain::{any_number, pick},
    value::Value,
};

const NAMES: [&str; 6] = ["id", "tags", "größe", "a \"b\"", "", "東京"];

pub struct Document {
    /// Its name in the truth.
    pub kind: &'static str,
    pub stored: Vec<u8>,
    pub text: String,
}

/// A vector of any element type, dense or sparse, of about `size` bytes.
pub fn vector(rng: &mut Rng, size: usize) -> Document {
    let (element, width) = pick(rng, &[(2, 4), (2, 4), (3, 8), (4, 1), (5, 1)]);
    let count = (size / width).clamp(1, 8000);
    let is_sparse = element != 5 && rng.u8(..4) == 0;
    let (version, flags, dimensions) = match element {
        5 => (1, 0x10, 8 * count),
        _ if is_sparse => (2, 0x32, 3 * count),
        _ => (0, 0x12, count),
    };
    let mut stored = vec![0xDB, version, 0, flags, element];
    stored.extend((dimensions as u32).to_be_bytes());
    // The norm, which is no part of the value.
    stored.extend(Value::double(1.0).stored());
    let indexes: Vec<usize> = (0..count).map(|place| 3 * place + rng.usize(..3)).collect();
    if is_sparse {
        stored.extend((count as u16).to_be_bytes());
        stored.extend(indexes.iter().flat_map(|index| (*index as u32).to_be_bytes()));
    }
    let mut elements = Vec::new();
    for _ in 0..count {
        let (bytes, text) = match (element, rng.f64() - 0.5, rng.u8(..)) {
            (2, number, _) => (Value::float(number as f32).stored().to_vec(), format!("{:?}", number as f32)),
            (3, number, _) => (Value::double(number).stored().to_vec(), format!("{number:?}")),
            (4, _, byte) => (vec![byte], byte.cast_signed().to_string()),
            (.., byte) => (vec![byte], byte.to_string()),
        };
        stored.extend(bytes);
        elements.push(text);
    }
    let dense = format!("[{}]", elements.join(","));
    let text = if is_sparse { format!("[{dimensions},{indexes:?},{dense}]").replace(' ', "") } else { dense };
    Document { kind: "vector", stored, text }
}

/// A JSON value of about `size` bytes, in one of the layouts that OSON allows.
pub fn json(rng: &mut Rng, size: usize) -> Document {
    let is_scalar = size < 200 && rng.bool();
    let is_wide = size > 20_000 || rng.u8(..4) == 0;
    let id_width = pick(rng, &[1, 1, 2, 4]);
    let long_name = (!is_scalar && rng.u8(..6) == 0).then(|| "long ".repeat(60));
    let mut tree = Tree {
        names: NAMES.iter().map(|name| (*name).to_owned()).chain(long_name.clone()).collect(),
        id_width,
        offset_width: if is_wide { 4 } else { 2 },
        is_relative: rng.u8(..4) == 0,
        size,
        bytes: Vec::new(),
        text: String::new(),
        last_object: None,
        rng,
    };
    if is_scalar {
        tree.add_scalar()
    } else {
        tree.add_container(0)
    }

    let flags = [
        (true, 0x0006),
        (is_scalar, 0x0010),
        (!is_scalar, 0x2100),
        (tree.is_relative, 0x0001),
        (id_width == 2, 0x0400),
        (id_width == 4, 0x0008),
        (is_wide, 0x1800),
    ];
    let mut stored = vec![0xFF, 0x4A, 0x5A, if long_name.is_some() { 3 } else { 1 }];
    push(&mut stored, flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum(), 2);
    let (short, short_bytes) = name_list(&tree.names[..NAMES.len()], 1, tree.offset_width);
    let (long, long_bytes) = name_list(long_name.as_slice(), 2, 2);
    if !is_scalar {
        push(&mut stored, NAMES.len(), id_width);
        push(&mut stored, short_bytes, tree.offset_width);
    }
    if long_name.is_some() {
        stored.extend([0x01, 0x00, 0, 0, 0, 1]);
        push(&mut stored, long_bytes, 4);
    }
    push(&mut stored, tree.bytes.len(), tree.offset_width);
    if !is_scalar {
        stored.extend([&[0, 0][..], &short, &long].concat());
    }
    stored.extend(tree.bytes);
    Document { kind: "json", stored, text: tree.text }
}

/// Hashes, offsets and names; and how many bytes the names take.
fn name_list(names: &[String], length_width: usize, offset_width: usize) -> (Vec<u8>, usize) {
    let mut list = vec![0xA5; names.len() * length_width];
    let mut spelled = Vec::new();
    for name in names {
        push(&mut list, spelled.len(), offset_width);
        push(&mut spelled, name.len(), length_width);
        spelled.extend(name.as_bytes());
    }
    list.extend(&spelled);
    (list, spelled.len())
}

fn push(out: &mut Vec<u8>, number: usize, width: usize) {
    out.extend(&(number as u32).to_be_bytes()[4 - width..]);
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

struct Tree<'a> {
    rng: &'a mut Rng,
    names: Vec<String>,
    id_width: usize,
    offset_width: usize,
    is_relative: bool,
    size: usize,
    bytes: Vec<u8>,
    text: String,
    /// Its offset and the indexes of its names, for the next to share.
    last_object: Option<(usize, Vec<usize>)>,
}

impl Tree<'_> {
    fn add_container(&mut self, depth: usize) {
        let start = self.bytes.len();
        let wide = if self.offset_width == 4 { 0x20 } else { 0 };
        let is_array = if depth == 0 && self.size > 1000 { true } else { self.rng.bool() };
        let mut members: Vec<usize> = (0..self.names.len()).filter(|_| self.rng.bool()).collect();
        self.rng.shuffle(&mut members);
        let mut count = members.len();
        if is_array {
            count = if depth == 0 { self.size / 100 } else { count };
            let (bits, width) = if count < 256 && self.rng.bool() { (0, 1) } else { (0x10, 4) };
            self.bytes.push(0xC0 | wide | bits);
            push(&mut self.bytes, count, width);
        } else if let Some((other, shared)) = self.last_object.take().filter(|_| self.rng.bool()) {
            self.bytes.push(0x9C | wide);
            push(&mut self.bytes, other, self.offset_width);
            count = shared.len();
            members = shared;
        } else {
            let (bits, width) = pick(self.rng, &[(0, 1), (0x08, 2)]);
            self.bytes.push(0x84 | wide | bits);
            push(&mut self.bytes, count, width);
            members.iter().for_each(|index| push(&mut self.bytes, index + 1, self.id_width));
            self.last_object = Some((start, members.clone()));
        }
        let offsets_at = self.bytes.len();
        self.bytes.resize(offsets_at + count * self.offset_width, 0);
        let mut offsets = Vec::new();
        self.text.push(if is_array { '[' } else { '{' });
        for place in 0..count {
            self.text.push_str(if place > 0 { "," } else { "" });
            if let Some(index) = members.get(place).filter(|_| !is_array) {
                self.text += &(quoted(&self.names[*index]) + ":");
            }
            push(&mut offsets, self.bytes.len() - if self.is_relative { start } else { 0 }, self.offset_width);
            let has_room = depth < 6 && self.bytes.len() < self.size;
            if has_room && self.rng.u8(..3) == 0 { self.add_container(depth + 1) } else { self.add_scalar() }
        }
        self.text.push(if is_array { ']' } else { '}' });
        self.bytes[offsets_at..][..offsets.len()].copy_from_slice(&offsets);
    }

    fn add_scalar(&mut self) {
        let day = date(self.rng.i16(1990..2037), self.rng.i8(1..=12), self.rng.i8(1..=28));
        let noon = day.at(12, 30, 15, 0);
        let coded = |code: u8, value: Value| [&[code][..], value.stored()].concat();
        let (bytes, text) = match self.rng.u8(..18) {
            0 => (vec![0x30], "null".to_owned()),
            1 => (vec![0x31], "true".to_owned()),
            2 => (vec![0x32], "false".to_owned()),
            3 => (coded(0x7F, Value::float(0.1)), "0.1".to_owned()),
            4 => (coded(0x36, Value::double(-2.5e300)), "-2.5e300".to_owned()),
            5 => (coded(pick(self.rng, &[0x3C, 0x7D]), Value::timestamp(noon)), format!("\"{noon}\"")),
            6 => (coded(0x39, Value::timestamp(day.at(1, 2, 3, 500_000_000))), format!("\"{day}T01:02:03.5\"")),
            7 => (coded(0x7C, Value::zoned_timestamp(noon, 330, None)), format!("\"{noon}+05:30\"")),
            8 => (coded(0x3D, Value::year_interval(-43)), "\"-P3Y7M\"".to_owned()),
            9 => (coded(0x3E, Value::day_interval(false, 93_784, 0)), "\"P1DT2H3M4S\"".to_owned()),
            10 => {
                (pick(self.rng, &[&[0x3A, 0, 2, 0xAB, 0][..], &[0x3B, 0, 0, 0, 2, 0xAB, 0]]).to_vec(), quoted("AB00"))
            }
            11 => {
                let Document { stored, text, .. } = vector(self.rng, 12);
                ([&[0x7B, 0x01][..], &(stored.len() as u32).to_be_bytes(), &stored].concat(), text)
            }
            12..15 => self.make_number(),
            _ => self.make_string(),
        };
        self.bytes.extend(bytes);
        self.text += &text;
    }

    fn make_number(&mut self) -> (Vec<u8>, String) {
        let digits = any_number(self.rng);
        let digits = if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
        let value = Value::number(digits.to_owned());
        let head = match value.stored().len() as u8 {
            length @ ..16 => vec![pick(self.rng, &[0x1F, 0x5F, 0x40, 0x50]) + length],
            length => vec![0x34, length],
        };
        ([&head, value.stored()].concat(), digits.to_owned())
    }

    fn make_string(&mut self) -> (Vec<u8>, String) {
        let limit = pick(self.rng, &[10, 30, 200, 400]);
        let text = prose(self.rng, Charset::Al32Utf8, limit) + pick(self.rng, &["", "", "\n\\\"\u{1}"]);
        let (code, width) = match text.len() {
            length @ ..32 => (length as u8, 0),
            32..256 => (0x33, 1),
            _ => pick(self.rng, &[(0x37, 2), (0x38, 4)]),
        };
        let mut bytes = vec![code];
        push(&mut bytes, text.len(), width);
        bytes.extend(text.as_bytes());
        (bytes, quoted(&text))
    }
}
