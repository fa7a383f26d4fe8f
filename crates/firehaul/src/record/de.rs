//! A record as any `Deserialize` type: the way back from `ser`.

use std::cell::Cell;
use std::fmt::Display;

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use super::{Field, Fields, Invalid, PARTIAL, Record, Value};

/// The top-level fields that are about a record, and not its data.
const CONTROLS: [&str; 4] = ["__name__", "__key__", "__if__", PARTIAL];

impl Record {
    /// The record as a struct or a map. A struct gets `__name__` if it has a field of that name.
    ///
    /// Timestamps, geo points, references and vectors go into [`Time`](crate::Time), [`GeoPoint`](crate::GeoPoint),
    /// [`Reference`](crate::Reference) and [`Vector`](crate::Vector). A timestamp or a reference can be a string too.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct User {
    ///     #[serde(rename = "__name__")]
    ///     id: String,
    ///     age: Option<u8>,
    /// }
    ///
    /// let record: firehaul::Record = r#"{"__name__":"ada","age":36}"#.parse()?;
    /// let user: User = record.deserialize()?;
    /// assert_eq!((&*user.id, user.age), ("ada", Some(36)));
    /// # Ok::<(), firehaul::Invalid>(())
    /// ```
    pub fn deserialize<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Invalid> {
        let guessed = Cell::new(false);
        let attempt = |guessed| T::deserialize(Root { fields: self.fields(), guessed });
        // With `flatten` or in an enum, serde does not say which fields a struct has, so `__name__` is offered.
        let result = attempt(Some(&guessed))
            .or_else(|error| if guessed.get() { attempt(None).or(Err(error)) } else { Err(error) });
        result.map_err(|error| match error {
            Mismatch::Unplaced(cause) => Invalid::new(format!("the record does not fit: {cause}")),
            Mismatch::Placed(invalid) => invalid,
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum Mismatch {
    #[error("{0}")]
    Unplaced(String),
    #[error("{0}")]
    Placed(Invalid),
}

impl de::Error for Mismatch {
    fn custom<T: Display>(cause: T) -> Self {
        Self::Unplaced(cause.to_string())
    }
}

/// Deserializes a field's value, and blames that field unless one inside it is to blame.
fn fill<'a, S: DeserializeSeed<'a>>(seed: S, field: Field<'a>) -> Result<S::Value, Mismatch> {
    seed.deserialize(Slot(field.value())).map_err(|error| match error {
        Mismatch::Unplaced(cause) => {
            Mismatch::Placed(field.invalid(format!("does not fit: {cause}")))
        }
        placed => placed,
    })
}

struct Root<'a, 'g> {
    fields: Fields<'a>,
    /// Notes that control fields were offered unasked. If `None`, they are not.
    guessed: Option<&'g Cell<bool>>,
}

impl<'a> Root<'a, '_> {
    fn entries(self, wants: impl Fn(&str) -> bool) -> Entries<'a, impl Iterator<Item = Field<'a>>> {
        Entries::new(self.fields.filter(move |field| !is_control(field) || wants(field.key())))
    }

    fn guess(&self) -> bool {
        self.guessed.inspect(|guessed| guessed.set(true)).is_some()
    }
}

fn is_control(field: &Field<'_>) -> bool {
    CONTROLS.contains(&field.key())
}

impl<'a> Deserializer<'a> for Root<'a, '_> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let offers = self.guess();
        visitor.visit_map(self.entries(|_| offers))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let offers = self.guess();
        let controls = self.fields.clone().filter(|field| offers && is_control(field));
        let fields = self.fields.filter(|field| !is_control(field)).chain(controls);
        visitor.visit_map(Entries { is_picky: true, ..Entries::new(fields) })
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_map(self.entries(|key| names.contains(&key)))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_enum(MapAccessDeserializer::new(self.entries(|_| false)))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct identifier ignored_any
    }
}

struct Entries<'a, I> {
    fields: I,
    current: Option<Field<'a>>,
    /// Whether control fields, which then come last, are only for a struct.
    is_picky: bool,
}

impl<I> Entries<'_, I> {
    fn new(fields: I) -> Self {
        Self { fields, current: None, is_picky: false }
    }
}

impl<'a, I: Iterator<Item = Field<'a>>> de::MapAccess<'a> for Entries<'a, I> {
    type Error = Mismatch;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        self.current = self.fields.next();
        let Some(field) = self.current else { return Ok(None) };
        if self.is_picky && is_control(&field) {
            return Ok(seed.deserialize(Identifier(field.key())).ok());
        }
        seed.deserialize(Key(field.key())).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Mismatch> {
        fill(seed, self.current.take().ok_or_else(|| de::Error::custom("a value has no key"))?)
    }
}

struct Items<'a>(Fields<'a>);

impl<'a> de::SeqAccess<'a> for Items<'a> {
    type Error = Mismatch;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        self.0.next().map(|item| fill(seed, item)).transpose()
    }
}

/// A key that a struct can take and a map cannot.
struct Identifier<'a>(&'a str);

impl<'a> Deserializer<'a> for Identifier<'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Mismatch> {
        Err(Mismatch::Unplaced(String::new()))
    }

    fn deserialize_identifier<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_borrowed_str(self.0)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum ignored_any
    }
}

/// A field's name, which is also how a map's integer keys are stored.
struct Key<'a>(&'a str);

macro_rules! integer_keys {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            Slot(self.0.parse().map_or(Value::Str(self.0), Value::Int)).deserialize_any(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Key<'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_borrowed_str(self.0)
    }

    integer_keys! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map
        struct identifier ignored_any
    }
}

struct Slot<'a>(Value<'a>);

/// Visits a value as the map that spells it in JSON.
fn tagged<'a, V: Visitor<'a>>(
    tag: &'static str,
    content: impl IntoDeserializer<'a, Mismatch>,
    visitor: V,
) -> Result<V::Value, Mismatch> {
    visitor.visit_map(MapDeserializer::new(std::iter::once((tag, content))))
}

impl<'a> Deserializer<'a> for Slot<'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(flag),
            Value::Int(number) => visitor.visit_i64(number),
            Value::Double(number) => visitor.visit_f64(number),
            Value::Str(text) => visitor.visit_borrowed_str(text),
            Value::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Value::Timestamp(time) => tagged("__timestamp__", time.to_string(), visitor),
            Value::Geo { latitude, longitude } => {
                tagged("__geo__", vec![latitude, longitude], visitor)
            }
            Value::Reference(path) => tagged("__ref__", path, visitor),
            Value::Map(fields) => visitor.visit_map(Entries::new(fields)),
            Value::Array(items) => {
                let mut items = Items(items);
                let value = visitor.visit_seq(&mut items)?;
                items
                    .0
                    .is_empty()
                    .then_some(value)
                    .ok_or_else(|| de::Error::custom("it has too many items"))
            }
        }
    }

    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Timestamp(time) => visitor.visit_string(time.to_string()),
            Value::Reference(path) => visitor.visit_borrowed_str(path),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Str(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Value::Map(fields) if fields.only().is_some() => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(fields)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct
        tuple_struct map struct identifier
    }
}
