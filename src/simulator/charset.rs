//! Character sets, and words that each can spell.

use clap::ValueEnum;
use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum Charset {
    Al32Utf8,
    Utf8,
    Us7Ascii,
    We8Iso8859P1,
    Ee8Iso8859P2,
    We8MsWin1252,
    Cl8MsWin1251,
    Zhs16Gbk,
    Zhs32Gb18030,
    Zht16Big5,
    Zht16MsWin950,
    Ja16Sjis,
    Ja16Euc,
    Ko16MsWin949,
    #[value(skip)]
    Al16Utf16,
}

impl Charset {
    pub fn id(self) -> u16 {
        match self {
            Self::Al32Utf8 => 873,
            Self::Utf8 => 871,
            Self::Us7Ascii => 1,
            Self::We8Iso8859P1 => 31,
            Self::Ee8Iso8859P2 => 32,
            Self::We8MsWin1252 => 178,
            Self::Cl8MsWin1251 => 171,
            Self::Zhs16Gbk => 852,
            Self::Zhs32Gb18030 => 854,
            Self::Zht16Big5 => 865,
            Self::Zht16MsWin950 => 867,
            Self::Ja16Sjis => 832,
            Self::Ja16Euc => 830,
            Self::Ko16MsWin949 => 846,
            Self::Al16Utf16 => 2000,
        }
    }

    /// The national character set of a database in this one. Pairing UTF8 with itself covers both that exist.
    pub fn national(self) -> Self {
        if self == Self::Utf8 { self } else { Self::Al16Utf16 }
    }

    /// How a database in this character set stores a CLOB.
    pub fn of_clobs(self) -> Self {
        let single_byte = self.id() < 800;
        if single_byte { self } else { Self::Al16Utf16 }
    }

    /// Words that use what sets this character set apart.
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Self::Al32Utf8 | Self::Utf8 | Self::Al16Utf16 => &["café", "Zürich", "東京", "Київ", "🙂", "𠮷野家", "€5"],
            Self::Us7Ascii => &["\"quoted\"", "it's", "a/b"],
            Self::We8Iso8859P1 => &["café", "Zürich", "mañana", "£5"],
            Self::Ee8Iso8859P2 => &["Łódź", "Plzeň", "Győr"],
            Self::We8MsWin1252 => &["café", "€5", "œuvre", "“quoted”"],
            Self::Cl8MsWin1251 => &["заказ", "Київ", "№7"],
            Self::Zhs16Gbk => &["中文", "订单", "北京", "镕"],
            Self::Zhs32Gb18030 => &["中文", "订单", "𠮷", "Straße"],
            Self::Zht16Big5 | Self::Zht16MsWin950 => &["中文", "訂單", "臺北", "許功蓋"],
            Self::Ja16Sjis | Self::Ja16Euc => &["東京", "注文", "表示", "ｶﾀｶﾅ"],
            Self::Ko16MsWin949 => &["서울", "주문", "똠방"],
        }
    }

    /// `text` must be ASCII or made of [`Self::words`].
    pub fn encode(self, text: &str) -> Vec<u8> {
        let with = |encoding: &'static Encoding| encoding.encode(text).0.into_owned();
        match self {
            Self::Al32Utf8 | Self::Us7Ascii => text.as_bytes().to_vec(),
            Self::Al16Utf16 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Utf8 => cesu8(text),
            Self::We8Iso8859P1 => text.chars().map(|character| character as u8).collect(),
            Self::Ee8Iso8859P2 => with(encoding_rs::ISO_8859_2),
            Self::We8MsWin1252 => with(encoding_rs::WINDOWS_1252),
            Self::Cl8MsWin1251 => with(encoding_rs::WINDOWS_1251),
            Self::Zhs16Gbk => with(encoding_rs::GBK),
            Self::Zhs32Gb18030 => with(encoding_rs::GB18030),
            Self::Zht16Big5 | Self::Zht16MsWin950 => with(encoding_rs::BIG5),
            Self::Ja16Sjis => with(encoding_rs::SHIFT_JIS),
            Self::Ja16Euc => with(encoding_rs::EUC_JP),
            Self::Ko16MsWin949 => with(encoding_rs::EUC_KR),
        }
    }
}

/// UTF-8 applied to each UTF-16 unit, so that a surrogate pair takes six bytes.
fn cesu8(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let trail = |shift: u16| 0x80 | (unit >> shift & 0x3F) as u8;
        match unit {
            ..0x80 => bytes.push(unit as u8),
            0x80..0x800 => bytes.extend([0xC0 | (unit >> 6) as u8, trail(0)]),
            _ => bytes.extend([0xE0 | (unit >> 12) as u8, trail(6), trail(0)]),
        }
    }
    bytes
}
