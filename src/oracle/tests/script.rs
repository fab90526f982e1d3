//! Writes redo for a test. Each record gets a log of its own, so that a capture can be stopped after any of them.

use crate::{
    lcr::{Operation, Scn},
    oracle::dictionary::tests::database::Database,
};

/// APP.T of [`Database`], with the NUMBER columns ID, V and W.
pub const T: u32 = 1000;
pub const CONTAINER: u16 = 3;
pub const UID: u32 = 777;
pub const BLOCK: u32 = 500;

/// A transaction, whose id reads `N.1.1`.
#[derive(Clone, Copy)]
pub struct Tx(pub u16);

impl Tx {
    fn xid(self) -> Vec<u8> {
        [&self.0.to_le_bytes()[..], &[1, 0, 1, 0, 0, 0]].concat()
    }

    fn vector(self, code: u8, fields: Vec<Vec<u8>>) -> Vector {
        Vector { class: 15 + 2 * self.0, ..Vector::new((5, code), 0, fields) }
    }

    fn slot(length: usize, more: &[(usize, &[u8])]) -> Vec<u8> {
        field(length, &[&[(0, &[1_u8][..]), (4, &[1])], more].concat())
    }

    pub fn begin(self) -> Vector {
        self.vector(2, vec![Self::slot(32, &[])])
    }

    pub fn begin_under(self, parent: Self) -> Vector {
        self.vector(2, vec![Self::slot(32, &[(24, &parent.xid())])])
    }

    pub fn commit(self) -> Vector {
        self.vector(4, vec![Self::slot(20, &[(12, &[9])])])
    }

    pub fn rollback(self) -> Vector {
        self.vector(4, vec![Self::slot(20, &[(12, &[9]), (16, &[4])])])
    }

    pub fn commit_as_parent(self) -> Vector {
        self.vector(4, vec![Self::slot(20, &[(12, &[12])])])
    }

    pub fn commit_as_child(self, parent_scn: Scn) -> Vector {
        self.vector(4, vec![Self::slot(20, &[(12, &[9]), (16, &[1])]), parent_scn.to_le_bytes().into()])
    }

    pub fn state(self, state: u8) -> Vector {
        self.vector(12, vec![Self::slot(16, &[(8, &[state])])])
    }

    fn ktub(object: u32, flags: u8) -> Vec<u8> {
        let object = object.to_le_bytes();
        field(24, &[(0, &object), (4, &object), (16, &[11, 1, 1]), (20, &[flags])])
    }

    /// `rest` starts with the KDO.
    pub fn undo(self, object: u32, rest: Vec<Vec<u8>>) -> Vector {
        self.vector(1, [vec![field(20, &[(8, &self.xid())]), Self::ktub(object, 0), vec![0; 8]], rest].concat())
    }

    pub fn reversal(self, object: u32) -> Vector {
        self.vector(6, vec![Self::ktub(object, 0x10)])
    }

    /// Of a row with only its first column, in the slot of that number.
    pub fn insert(self, object: u32, id: u8) -> [Vector; 2] {
        self.insert_at(object, (BLOCK, id.into()), &[number(id)])
    }

    fn insert_at(self, object: u32, (block, slot): (u32, u16), values: &[Vec<u8>]) -> [Vector; 2] {
        let whole = kdo(2, block, &[(16, &[0x2C, 0, values.len() as u8]), (42, &slot.to_le_bytes())]);
        let undo = vec![kdo(3, block, &[(16, &slot.to_le_bytes())]), supplement(2, 0x0C, 1)];
        [self.undo(object, undo), row(2, object, [&[whole], values].concat())]
    }

    /// Of rows as a block stores them.
    pub fn insert_array(self, object: u32, rows: &[&[u8]]) -> [Vector; 2] {
        let kdo = |code| kdo(code, BLOCK, &[(18, &[rows.len() as u8])]);
        let sizes = rows.iter().flat_map(|row| (row.len() as u16).to_le_bytes()).collect();
        [self.undo(object, vec![kdo(12)]), row(11, object, vec![kdo(11), sizes, rows.concat()])]
    }

    /// A direct-path block with these flags in its data header.
    pub fn load(self, segment: u32, flags: u8, rows: &[&[u8]]) -> [Vector; 2] {
        let mut data = field(18, &[(0, &[flags, 1, rows.len() as u8])]);
        let mut offset = 18 + 2 * rows.len();
        for row in rows {
            data.extend((offset as u16).to_le_bytes());
            offset += row.len();
        }
        let block = [field(24, &[(0, &[1]), (4, &segment.to_le_bytes())]), data, rows.concat()].concat();
        [
            Vector::new((19, 1), segment, vec![block, vec![6]]),
            Vector::new((24, 6), 0, vec![field(16, &[(8, &self.xid())])]),
        ]
    }

    /// A change to an index. `old` and `new` follow the KDILK and the redo's header.
    pub fn index(self, object: u32, code: u8, has_supplement: bool, old: &[&[u8]], new: &[&[u8]]) -> [Vector; 2] {
        let owned = |fields: &[&[u8]]| fields.iter().map(|field| field.to_vec()).collect::<Vec<_>>();
        let kdilk = field(20, &[(2, &[u8::from(has_supplement) << 7])]);
        let mut undo = self.undo(object, [vec![kdilk], owned(old)].concat());
        undo.fields[1][16..18].copy_from_slice(&[10, 22]);
        [undo, Vector::new((10, code), object, [vec![vec![0; 8], vec![0; 6]], owned(new)].concat())]
    }

    pub fn index_reversal(self, object: u32, code: u8) -> [Vector; 2] {
        let mut reversal = self.reversal(object);
        reversal.fields[0][16..18].copy_from_slice(&[10, 22]);
        [Vector::new((10, code), object, vec![vec![0; 8], vec![0; 6]]), reversal]
    }

    pub fn ddl(self, command: u8, object: u32, name: &str, text: &str) -> Vector {
        let mut fields = vec![Vec::new(); 10];
        fields[0] = field(24, &[(4, &self.xid()), (12, &[command]), (18, &[1]), (20, &[1])]);
        fields[3] = field(8, &[(4, &object.to_le_bytes())]);
        fields[7..].clone_from_slice(&[text.into(), "APP".into(), name.into()]);
        Vector::new((24, 1), 0, fields)
    }

    /// The changes that have been made to the SYS tables of `database`.
    pub fn system_changes(self, database: &mut Database) -> Vec<Vector> {
        let mut vectors = Vec::new();
        for change in database.changes() {
            let object = change.table.object_id;
            let (block, slot) = (change.row_id.block, change.row_id.slot);
            let mut pair = match change.operation {
                Operation::Insert => {
                    let mut values = vec![Vec::new(); change.table.columns.len()];
                    change.new_values.into_iter().for_each(|(column, value)| values[usize::from(column) - 1] = value);
                    self.insert_at(object, (block, slot), &values)
                }
                Operation::Update => {
                    let (columns, values): (Vec<u16>, Vec<Vec<u8>>) = change.new_values.into_iter().unzip();
                    let kdo =
                        kdo(5, block, &[(16, &[0x2C]), (20, &slot.to_le_bytes()), (22, &[20, columns.len() as u8])]);
                    let list = columns.iter().flat_map(|column| (column - 1).to_le_bytes()).collect();
                    let fields = [vec![kdo, list], values].concat();
                    let undo = [fields.clone(), vec![supplement(1, 0x0C, columns[0] as u8)]].concat();
                    [self.undo(object, undo), row(5, object, fields)]
                }
                Operation::Delete => {
                    let whole = kdo(2, block, &[(16, &[0x2C]), (42, &slot.to_le_bytes())]);
                    let redo = row(3, object, vec![kdo(3, block, &[(16, &slot.to_le_bytes())])]);
                    [self.undo(object, vec![whole, supplement(4, 0x0C, 1)]), redo]
                }
            };
            pair[0].fields[1][4..8].copy_from_slice(&change.row_id.data_object.to_le_bytes());
            vectors.extend(pair);
        }
        vectors
    }
}

#[derive(Clone)]
pub struct Vector {
    opcode: (u8, u8),
    class: u16,
    data_object: u32,
    pub block: u32,
    pub container: u16,
    pub is_encrypted: bool,
    pub fields: Vec<Vec<u8>>,
}

impl Vector {
    pub fn new(opcode: (u8, u8), data_object: u32, fields: Vec<Vec<u8>>) -> Self {
        Self { opcode, class: 1, data_object, block: 0, container: CONTAINER, is_encrypted: false, fields }
    }

    pub fn is_undo_layer(&self) -> bool {
        self.opcode.0 == 5
    }

    fn write(&self, out: &mut Vec<u8>) {
        let [a, b, c, d] = self.data_object.to_le_bytes();
        let mut header =
            field(32, &[(0, &[self.opcode.0, self.opcode.1]), (2, &self.class.to_le_bytes()), (6, &[c, d])]);
        header[8..12].copy_from_slice(&self.block.to_le_bytes());
        header[21..25].copy_from_slice(&[u8::from(self.is_encrypted) << 7, a, b, self.container as u8]);
        let lengths = [2 + 2 * self.fields.len()].into_iter().chain(self.fields.iter().map(Vec::len));
        let lengths = lengths.flat_map(|length| (length as u16).to_le_bytes()).collect();
        for part in [&header, &lengths].into_iter().chain(&self.fields) {
            out.extend(part);
            out.resize(out.len().next_multiple_of(4), 0);
        }
    }
}

/// Zeros, with these bytes at their offsets.
pub fn field(length: usize, parts: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; length];
    parts.iter().for_each(|(at, part)| bytes[*at..at + part.len()].copy_from_slice(part));
    bytes
}

pub fn number(value: u8) -> Vec<u8> {
    vec![0xC1, value + 1]
}

pub fn kdo(code: u8, block: u32, more: &[(usize, &[u8])]) -> Vec<u8> {
    field(52, &[&[(0, &block.to_le_bytes()[..]), (10, &[code])], more].concat())
}

/// `start` is the number of the first column in both the undo and the redo.
pub fn supplement(operation: u8, flags: u8, start: u8) -> Vec<u8> {
    field(20, &[(0, &[operation, flags]), (6, &[start]), (8, &[start])])
}

/// `rest` starts with the KDO.
pub fn row(code: u8, segment: u32, rest: Vec<Vec<u8>>) -> Vector {
    Vector::new((11, code), segment, [vec![vec![0; 8]], rest].concat())
}

pub struct Script {
    pub snapshot: String,
    /// Of the next record. The snapshot is as of 100.
    pub scn: Scn,
    pub uid: u32,
    pub logs: Vec<Vec<u8>>,
    next_log_scn: Scn,
    sequence: u8,
    /// The id and the SCN of its RESETLOGS, and then those of its parent.
    pub incarnation: [u8; 4],
}

impl Script {
    pub fn new() -> Self {
        Self::of(&mut Database::new())
    }

    /// With a snapshot of the database as it is.
    pub fn of(database: &mut Database) -> Self {
        let snapshot = database.unlogged().spool().replace("THREAD|2|;\n", "");
        Self { snapshot, scn: 101, uid: UID, logs: Vec::new(), next_log_scn: 1, sequence: 0, incarnation: [7, 0, 0, 0] }
    }

    pub fn add_to_snapshot(&mut self, record: &str) {
        self.snapshot = self.snapshot.replace("COUNT|USER$", &format!("{record}|;\nCOUNT|USER$"));
    }

    /// Returns its SCN.
    pub fn record(&mut self, vectors: impl IntoIterator<Item = Vector>) -> Scn {
        let scn = self.scn;
        let mut record =
            field(68, &[(4, &[5]), (8, &[scn as u8]), (16, &self.uid.to_le_bytes()), (26, &[1]), (40, &[scn as u8])]);
        vectors.into_iter().for_each(|vector| vector.write(&mut record));
        let length = record.len();
        let blocks = length.div_ceil(496);
        record[..4].copy_from_slice(&(length as u32).to_le_bytes());
        record[28] = blocks as u8;

        self.sequence += 1;
        let sequence = self.sequence;
        let header = |number: usize| field(16, &[(0, &[1, 0x22]), (4, &[number as u8]), (8, &[sequence])]);
        let mut log = field(512, &[(1, &[0x22]), (21, &[2]), (28, &[0x7D, 0x7C, 0x7B, 0x7A])]);
        let identity: [(usize, &[u8]); 4] =
            [(0, &header(1)), (23, &[19]), (24, &4_000_000_000_u32.to_le_bytes()), (28, b"ORCL")];
        let incarnation = [160, 164, 292, 284].into_iter().zip(self.incarnation.chunks(1)).collect::<Vec<_>>();
        let extent: [(usize, &[u8]); 4] =
            [(156, &[blocks as u8 + 2]), (176, &[1]), (180, &[self.next_log_scn as u8]), (192, &[scn as u8 + 1])];
        log.extend(field(512, &[&identity[..], &extent, &incarnation].concat()));
        for (index, payload) in record.chunks(496).enumerate() {
            log.extend(field(512, &[(0, &header(index + 2)), (16, payload)]));
        }
        self.logs.push(log);
        self.scn += 1;
        self.next_log_scn = self.scn;
        scn
    }

    /// Recovers to just before `until_scn`, and begins an incarnation with this id.
    pub fn resetlogs(&mut self, id: u8, until_scn: Scn) {
        self.scn = until_scn + 1;
        self.next_log_scn = self.scn;
        self.sequence = 0;
        self.incarnation = [id, self.scn as u8, self.incarnation[0], self.incarnation[1]];
    }

    /// A begin, the vectors and a commit, in three records.
    pub fn transaction(&mut self, transaction: Tx, vectors: impl IntoIterator<Item = Vector>) {
        self.record([transaction.begin()]);
        self.record(vectors);
        self.record([transaction.commit()]);
    }
}
