//! Serializes to a [`Node`], in the shapes that `serde_json` uses.

use std::{borrow::Cow, fmt::Display};

use jsonptr::Pointer;
use serde::{Serialize, Serializer, ser};

use super::{
    Misfit,
    fields::{COUNTER, TEXT, TIMESTAMP},
    node::{Entries, Node},
};
use crate::DocError;

type Made<T = Node> = Result<T, Misfit>;

pub(super) fn to_node(value: &impl Serialize, path: &Pointer) -> Result<Node, DocError> {
    value.serialize(ToNode).map_err(|misfit| misfit.at(path))
}

impl ser::Error for Misfit {
    fn custom<T: Display>(reason: T) -> Self {
        Self::new(reason)
    }
}

/// JavaScript has one kind of whole number, so all that fit are stored as `i64`.
fn whole<N: Copy + Display + TryInto<i64> + TryInto<u64>>(n: N) -> Made {
    (n.try_into().map(Node::Int).ok())
        .or(n.try_into().map(Node::Uint).ok())
        .ok_or_else(|| Misfit::new(format!("{n} does not fit in 64 bits")))
}

fn in_variant(variant: Option<&'static str>, node: Node) -> Node {
    match variant {
        Some(name) => Node::Variant(vec![(name.into(), node)]),
        None => node,
    }
}

struct ToNode;

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $node:expr;)*) => {$(
        fn $method(self, $value: $type) -> Made {
            $node
        }
    )*};
}

impl Serializer for ToNode {
    type Ok = Node;
    type Error = Misfit;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Fields;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    scalars! {
        serialize_bool(b: bool) => Ok(Node::Bool(b));
        serialize_i8(n: i8) => whole(n);
        serialize_i16(n: i16) => whole(n);
        serialize_i32(n: i32) => whole(n);
        serialize_i64(n: i64) => whole(n);
        serialize_i128(n: i128) => whole(n);
        serialize_u8(n: u8) => whole(n);
        serialize_u16(n: u16) => whole(n);
        serialize_u32(n: u32) => whole(n);
        serialize_u64(n: u64) => whole(n);
        serialize_u128(n: u128) => whole(n);
        serialize_f32(n: f32) => Ok(Node::Single(n.to_bits()));
        serialize_f64(n: f64) => Ok(Node::Float(n.to_bits()));
        serialize_char(character: char) => Ok(Node::Str(character.into()));
        serialize_str(text: &str) => Ok(Node::Str(text.into()));
        serialize_bytes(bytes: &[u8]) => Ok(Node::Bytes(bytes.into()));
        serialize_unit_struct(_name: &'static str) => Ok(Node::Null);
    }

    fn serialize_none(self) -> Made {
        Ok(Node::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Made {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Made {
        Ok(Node::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Made {
        Ok(Node::Str(variant.into()))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, of: &T) -> Made {
        Ok(match (name, of.serialize(self)?) {
            (TEXT, Node::Str(text)) => Node::Text(text),
            (COUNTER, Node::Int(count)) => Node::Counter(count),
            (TIMESTAMP, Node::Int(millis)) => Node::Timestamp(millis),
            (_, node) => node,
        })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Made {
        let node = value.serialize(self).map_err(|it| it.under(variant))?;
        Ok(in_variant(Some(variant), node))
    }

    fn serialize_seq(self, length: Option<usize>) -> Made<Items> {
        Items::new(length.unwrap_or(0), None)
    }

    fn serialize_tuple(self, length: usize) -> Made<Items> {
        Items::new(length, None)
    }

    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Made<Items> {
        Items::new(length, None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Made<Items> {
        Items::new(length, Some(variant))
    }

    fn serialize_map(self, length: Option<usize>) -> Made<Fields> {
        Fields::new(length.unwrap_or(0), None)
    }

    fn serialize_struct(self, _: &'static str, length: usize) -> Made<Fields> {
        Fields::new(length, None)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Made<Fields> {
        Fields::new(length, Some(variant))
    }
}

struct Items {
    items: Vec<Node>,
    variant: Option<&'static str>,
}

impl Items {
    fn new(length: usize, variant: Option<&'static str>) -> Made<Self> {
        let items = Vec::with_capacity(length);
        Ok(Self { items, variant })
    }
}

macro_rules! items {
    ($($trait:ident::$method:ident => $shape:ident;)*) => {$(
        impl ser::$trait for Items {
            type Ok = Node;
            type Error = Misfit;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Made<()> {
                let index = self.items.len();
                self.items.push(item.serialize(ToNode).map_err(|it| it.under(index))?);
                Ok(())
            }

            fn end(self) -> Made {
                Ok(in_variant(self.variant, Node::$shape(self.items)))
            }
        }
    )*};
}

items! {
    SerializeSeq::serialize_element => List;
    SerializeTuple::serialize_element => Tuple;
    SerializeTupleStruct::serialize_field => Tuple;
    SerializeTupleVariant::serialize_field => Tuple;
}

struct Fields {
    entries: Entries,
    variant: Option<&'static str>,
    next_key: String,
}

impl Fields {
    fn new(length: usize, variant: Option<&'static str>) -> Made<Self> {
        Ok(Self {
            entries: Vec::with_capacity(length),
            variant,
            next_key: String::new(),
        })
    }

    fn add(&mut self, key: Cow<'static, str>, value: &(impl Serialize + ?Sized)) -> Made<()> {
        let node = value.serialize(ToNode).map_err(|it| it.under(&key))?;
        self.entries.push((key, node));
        Ok(())
    }

    fn finish(mut self, shape: fn(Entries) -> Node) -> Made {
        self.entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(in_variant(self.variant, shape(self.entries)))
    }
}

impl ser::SerializeMap for Fields {
    type Ok = Node;
    type Error = Misfit;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Made<()> {
        self.next_key = match key.serialize(ToNode)? {
            Node::Str(key) | Node::Text(key) => key,
            Node::Int(n) => n.to_string(),
            Node::Uint(n) => n.to_string(),
            _ => return Err(Misfit::new("a key must be a string or a whole number")),
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Made<()> {
        let key = std::mem::take(&mut self.next_key);
        self.add(key.into(), value)
    }

    fn end(self) -> Made {
        self.finish(Node::Map)
    }
}

macro_rules! structs {
    ($($trait:ident),*) => {$(
        impl ser::$trait for Fields {
            type Ok = Node;
            type Error = Misfit;

            fn serialize_field<T>(&mut self, key: &'static str, value: &T) -> Made<()>
            where
                T: Serialize + ?Sized,
            {
                self.add(key.into(), value)
            }

            fn skip_field(&mut self, key: &'static str) -> Made<()> {
                self.entries.push((key.into(), Node::Absent));
                Ok(())
            }

            fn end(self) -> Made {
                self.finish(Node::Struct)
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);
