//! Filling a record from any `Serialize` type. Enums take the shape that `serde_json` gives them.

use std::fmt::Display;

use serde::ser::{self, Serialize};

use super::{Invalid, Kind, Record, Span, Value};

impl Record {
    /// The fields of a struct or map.
    pub fn from_serialize<T: Serialize + ?Sized>(fields: &T) -> Result<Self, Invalid> {
        let mut record = Self::new();
        record.extend_serialize(fields)?;
        Ok(record)
    }

    /// Adds the fields of a struct or map.
    pub fn extend_serialize<T: Serialize + ?Sized>(&mut self, fields: &T) -> Result<(), Invalid> {
        fields.serialize(Slot { record: self, key: None })
    }
}

impl ser::Error for Invalid {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message.to_string())
    }
}

/// Where one value goes. The record itself has no key.
struct Slot<'r> {
    record: &'r mut Record,
    key: Option<Span>,
}

impl<'r> Slot<'r> {
    fn key(&self) -> Result<Span, Invalid> {
        self.key.ok_or_else(|| Invalid::new("a record must be a struct or a map"))
    }

    fn put<'v>(self, value: impl Into<Value<'v>>) -> Result<(), Invalid> {
        self.record.push_value(self.key()?, value.into());
        Ok(())
    }

    fn integer<N: TryInto<i64> + Display + Copy>(self, number: N) -> Result<(), Invalid> {
        if let Ok(number) = number.try_into() {
            return self.put(number);
        }
        self.record.push_node(self.key()?, Kind::Null);
        Err(self
            .record
            .last()
            .invalid(format!("holds {number}, which is outside int64; store it as a string")))
    }

    fn open(self, kind: Kind) -> Result<Compound<'r>, Invalid> {
        let is_root = self.key.is_none() && matches!(kind, Kind::Map(_));
        if !is_root {
            self.record.begin(self.key()?, kind)?;
        }
        Ok(Compound { record: self.record, key: Span::default(), levels: usize::from(!is_root) })
    }

    fn open_variant(self, variant: &str, kind: Kind) -> Result<Compound<'r>, Invalid> {
        let mut outer = self.open(Kind::OPEN_MAP)?;
        let key = outer.record.intern(variant);
        outer.record.begin(key, kind)?;
        outer.levels += 1;
        Ok(outer)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) => $via:ident;)*) => {$(
        fn $method(self, value: $type) -> Result<(), Invalid> {
            self.$via(value)
        }
    )*};
}

impl<'r> ser::Serializer for Slot<'r> {
    type Ok = ();
    type Error = Invalid;
    type SerializeSeq = Compound<'r>;
    type SerializeTuple = Compound<'r>;
    type SerializeTupleStruct = Compound<'r>;
    type SerializeTupleVariant = Compound<'r>;
    type SerializeMap = Compound<'r>;
    type SerializeStruct = Compound<'r>;
    type SerializeStructVariant = Compound<'r>;

    scalars! {
        serialize_bool(bool) => put; serialize_f64(f64) => put; serialize_str(&str) => put;
        serialize_bytes(&[u8]) => put; serialize_i8(i8) => integer; serialize_i16(i16) => integer;
        serialize_i32(i32) => integer; serialize_i64(i64) => put; serialize_i128(i128) => integer;
        serialize_u8(u8) => integer; serialize_u16(u16) => integer; serialize_u32(u32) => integer;
        serialize_u64(u64) => integer; serialize_u128(u128) => integer;
    }

    fn serialize_f32(self, value: f32) -> Result<(), Invalid> {
        self.put(f64::from(value))
    }

    fn serialize_char(self, value: char) -> Result<(), Invalid> {
        self.put(&*value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Result<(), Invalid> {
        self.put(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Invalid> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Invalid> {
        self.put(Value::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Invalid> {
        self.put(Value::Null)
    }

    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<(), Invalid> {
        self.put(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Invalid> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), Invalid> {
        self.collect_map([(variant, value)])
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'r>, Invalid> {
        self.open(Kind::OPEN_ARRAY)
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'r>, Invalid> {
        self.open(Kind::OPEN_ARRAY)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Compound<'r>, Invalid> {
        self.open(Kind::OPEN_ARRAY)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'r>, Invalid> {
        self.open_variant(variant, Kind::OPEN_ARRAY)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'r>, Invalid> {
        self.open(Kind::OPEN_MAP)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Compound<'r>, Invalid> {
        self.open(Kind::OPEN_MAP)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'r>, Invalid> {
        self.open_variant(variant, Kind::OPEN_MAP)
    }
}

/// An open map or array.
struct Compound<'r> {
    record: &'r mut Record,
    key: Span,
    levels: usize,
}

impl Compound<'_> {
    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Invalid> {
        value.serialize(Slot { record: self.record, key: Some(self.key) })
    }

    fn finish(self) -> Result<(), Invalid> {
        (0..self.levels).for_each(|_| self.record.end());
        Ok(())
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?);)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Invalid;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), Invalid> {
                $(self.key = self.record.intern($name);)?
                self.put(value)
            }

            fn end(self) -> Result<(), Invalid> {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(name);
    SerializeStructVariant::serialize_field(name);
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Invalid;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Invalid> {
        // The key is written as a value would be, and then taken back.
        let index = self.record.nodes.len();
        self.put(key)?;
        self.key = match self.record.nodes.get(index).map(|node| node.kind) {
            Some(Kind::Str(span)) => span,
            Some(Kind::Int(number)) => self.record.intern(&number.to_string()),
            _ => return Err(Invalid::new("a map's keys must be strings or integers")),
        };
        self.record.nodes.truncate(index);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Invalid> {
        self.put(value)
    }

    fn end(self) -> Result<(), Invalid> {
        self.finish()
    }
}
