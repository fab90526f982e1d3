//! What the descriptor says about `Lcr` and the messages in it, laid out for writing JSON.

use std::sync::LazyLock;

use prost_reflect::{FieldDescriptor, MessageDescriptor};

use super::lines::Lines;
use crate::{lcr::wire, proto::descriptor_pool};

/// `None` if an LCR has a kind of field that cannot be written, which the tests would show.
pub fn lcr() -> Option<&'static Shape> {
    static LCR: LazyLock<Option<Shape>> =
        LazyLock::new(|| Shape::of(&descriptor_pool().get_message_by_name("tailrace.v1.Lcr")?));
    LCR.as_ref()
}

pub struct Shape {
    /// By field number.
    members: Vec<Option<Member>>,
    pub is_column: bool,
}

pub struct Member {
    pub key: Key,
    pub kind: Kind,
    /// A bit of its own, which only the members of a oneof share.
    pub slot: u64,
    pub repeated: bool,
    short_key: Option<u8>,
    /// It is written even when it has its type's default value.
    pub keeps_default: bool,
}

pub enum Kind {
    String,
    Bytes,
    Bool,
    Uint32,
    Int32,
    Uint64,
    Float,
    Double,
    Enum(Vec<(i32, String)>),
    Timestamp,
    Message(Shape),
}

/// `"name":`, padded so that it is copied by a few instructions and not by a call.
pub struct Key {
    pub padded: [u8; 32],
    pub length: u8,
}

impl Key {
    fn new(name: &str) -> Option<Self> {
        let text = format!("\"{name}\":");
        let mut padded = [0; 32];
        padded.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self { padded, length: text.len() as u8 })
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Lines<'_>) {
        out.room(self.padded.len()).copy_from_slice(&self.padded);
        out.end += usize::from(self.length);
    }
}

impl Shape {
    fn of(message: &MessageDescriptor) -> Option<Self> {
        let mut members = Vec::new();
        for field in message.fields() {
            let member = Member::of(&field)?;
            let number = field.number() as usize;
            members.resize_with(members.len().max(number + 1), || None);
            members[number] = Some(member);
        }
        Some(Self { members, is_column: message.full_name() == "tailrace.v1.Column" })
    }

    /// The member of this key, if that is the one-byte key of a string or of bytes that are not repeated.
    #[inline(always)]
    pub fn short_member(&self, key: u8) -> Option<&Member> {
        self.member((key >> 3).into()).filter(|member| member.short_key == Some(key))
    }

    #[inline(always)]
    pub fn member(&self, number: u32) -> Option<&Member> {
        self.members.get(number as usize)?.as_ref()
    }
}

impl Member {
    fn of(field: &FieldDescriptor) -> Option<Self> {
        use prost_reflect::Kind as Declared;
        let kind = match field.kind() {
            _ if field.is_map() || field.is_packed() => return None,
            Declared::String => Kind::String,
            Declared::Bytes => Kind::Bytes,
            Declared::Bool => Kind::Bool,
            Declared::Uint32 => Kind::Uint32,
            Declared::Int32 => Kind::Int32,
            Declared::Uint64 => Kind::Uint64,
            Declared::Float => Kind::Float,
            Declared::Double => Kind::Double,
            Declared::Enum(names) => {
                Kind::Enum(names.values().map(|name| (name.number(), name.name().into())).collect())
            }
            Declared::Message(message) if message.full_name() == "google.protobuf.Timestamp" => Kind::Timestamp,
            Declared::Message(message) if message.package_name() == "tailrace.v1" => {
                Kind::Message(Shape::of(&message)?)
            }
            _ => return None,
        };
        let first = field.containing_oneof().and_then(|oneof| oneof.fields().next());
        let can_be_short = matches!(kind, Kind::String | Kind::Bytes) && !field.is_list() && field.number() < 16;
        Some(Self {
            key: Key::new(field.json_name())?,
            short_key: can_be_short.then(|| wire::delimited_key(field.number() as u8)),
            kind,
            slot: 1_u64.checked_shl(first.as_ref().unwrap_or(field).number())?,
            repeated: field.is_list(),
            keeps_default: field.supports_presence(),
        })
    }
}
