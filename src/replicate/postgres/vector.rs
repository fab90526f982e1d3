//! Oracle's VECTOR values, as an array or one of pgvector's types reads them.

use super::value::unusable;
use crate::{error::Result, proto::ColumnDefinition};

/// A sparse vector of more dimensions is not filled up with zeros.
const MAX_DENSE_DIMENSIONS: usize = 65_535;
const MAKE_ARRAY: &str = "Make the column double precision[], or text";

/// The destination's type for a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VectorType {
    Array,
    /// `vector`, whose elements have 32 bits.
    Dense,
    /// `halfvec`, which is chosen in order to round.
    Half,
    /// `sparsevec`, likewise of 32 bits.
    Sparse,
}

pub fn is_vector(column: &ColumnDefinition) -> bool {
    column.type_name == "VECTOR"
}

impl VectorType {
    /// `base_type` has no modifier, and may have a schema.
    pub fn of(base_type: &str) -> Option<Self> {
        match base_type.rsplit('.').next()? {
            "vector" => Some(Self::Dense),
            "halfvec" => Some(Self::Half),
            "sparsevec" => Some(Self::Sparse),
            other => other.ends_with("[]").then_some(Self::Array),
        }
    }

    /// `text` is `[1.5,2.5]`, or `[8,[2,5],[1.5,2.5]]` for a sparse vector, or a piece of a chunked value.
    pub fn input(self, text: &str) -> Result<String> {
        let Some(vector) = Vector::parse(text) else {
            // PostgreSQL refuses the nested lists that this makes of a sparse vector.
            let piece = (self == Self::Array).then(|| text.replace('[', "{").replace(']', "}"));
            return piece.ok_or_else(|| unusable("is too large for pgvector", MAKE_ARRAY));
        };
        if matches!(self, Self::Dense | Self::Sparse) && !vector.elements.iter().all(|(_, it)| fits_32_bits(it)) {
            return Err(unusable("has FLOAT64 elements, which pgvector would round", MAKE_ARRAY));
        }
        Ok(match self {
            Self::Array => format!("{{{}}}", vector.dense()?),
            Self::Dense | Self::Half => format!("[{}]", vector.dense()?),
            Self::Sparse => {
                let elements: Vec<_> =
                    vector.elements.iter().map(|(index, it)| format!("{}:{it}", index + 1)).collect();
                format!("{{{}}}/{}", elements.join(","), vector.dimensions)
            }
        })
    }
}

struct Vector<'a> {
    dimensions: usize,
    /// Each with its index, from 0.
    elements: Vec<(usize, &'a str)>,
}

impl<'a> Vector<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let items = |list: &'a str| list.split(',').filter(|item| !item.is_empty());
        let inside = text.strip_prefix('[')?.strip_suffix(']')?;
        let Some((dimensions, lists)) = inside.split_once(",[") else {
            let elements: Vec<_> = items(inside).enumerate().collect();
            return (!inside.ends_with(']')).then_some(Self { dimensions: elements.len(), elements });
        };
        let dimensions = dimensions.parse().ok()?;
        let (indexes, values) = lists.strip_suffix(']')?.split_once("],[")?;
        let index = |text: &str| text.parse().ok().filter(|index| *index < dimensions);
        let elements = items(indexes).zip(items(values)).map(|(place, value)| Some((index(place)?, value)));
        Some(Self { dimensions, elements: elements.collect::<Option<_>>()? })
    }

    fn dense(&self) -> Result<String> {
        if self.dimensions > MAX_DENSE_DIMENSIONS {
            return Err(unusable("is a sparse vector of over 65,535 dimensions", "Make the column sparsevec, or text"));
        }
        let mut all = vec!["0"; self.dimensions];
        self.elements.iter().for_each(|(index, value)| all[*index] = value);
        Ok(all.join(","))
    }
}

/// Whether the digits are those of a 32-bit float, or exactly its value.
fn fits_32_bits(digits: &str) -> bool {
    let (Ok(narrow), Ok(wide)) = (digits.parse::<f32>(), digits.parse::<f64>()) else { return false };
    f64::from(narrow) == wide || narrow.to_string().parse() == Ok(wide)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_is_spelled_for_its_column_or_refused() {
        let sparse = "[5,[1,4],[1.5,-2.0]]";
        for (base_type, text, expected) in [
            ("double precision[]", "[0.1,1e-7]", Ok("{0.1,1e-7}")),
            ("real[]", sparse, Ok("{0,1.5,0,0,-2.0}")),
            ("real[]", "[2,[],[]]", Ok("{0,0}")),
            ("real[]", "[0.1,0.", Ok("{0.1,0.")),
            ("real[]", "[70000,[1],[1]]", Err("65,535")),
            ("ai.vector", "[0.1,-128]", Ok("[0.1,-128]")),
            ("vector", sparse, Ok("[0,1.5,0,0,-2.0]")),
            ("vector", "[0.12345678901234]", Err("would round")),
            ("vector", "[0.1,0.", Err("too large")),
            ("halfvec", "[0.12345678901234]", Ok("[0.12345678901234]")),
            ("sparsevec", sparse, Ok("{2:1.5,5:-2.0}/5")),
            ("sparsevec", "[1,2]", Ok("{1:1,2:2}/2")),
        ] {
            match (VectorType::of(base_type).unwrap().input(text), expected) {
                (Ok(found), Ok(expected)) => assert_eq!(found, expected),
                (Err(error), Err(words)) => assert!(error.cause().contains(words), "{error}"),
                (found, _) => panic!("{text} as {base_type}: {found:?}"),
            }
        }
    }
}
