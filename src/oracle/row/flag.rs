//! The flags of a row piece. Oracle's dumps show them as `KCHDFLPN`.

pub const CLUSTER_KEY: u8 = 0x80;
pub const CLUSTERED: u8 = 0x40;
/// The piece's address is the row's ROWID.
pub const HEAD: u8 = 0x20;
pub const DELETED: u8 = 0x10;
/// It holds the first column.
pub const FIRST: u8 = 0x08;
/// It holds the last column.
pub const LAST: u8 = 0x04;
/// Its first column goes on from the previous piece.
pub const CONTINUED: u8 = 0x02;
/// Its last column goes on in the next piece.
pub const CONTINUES: u8 = 0x01;
/// A row that is one piece.
pub const WHOLE: u8 = HEAD | FIRST | LAST;
