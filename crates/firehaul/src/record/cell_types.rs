//! One mapping from Bigtable's columns to their types, for reading and for writing.

use std::ops::Range;
use std::str::FromStr;

use foldhash::HashMap;

use super::cell_type::{CellType, are_versions};
use super::{Field, Invalid, Kind, Node, Record, Span, Value, is_reserved};
use crate::message::{Quoted, message, option};

const KEY: &str = "__key__";

/// The types of a table's row keys and cells. Whatever it does not name is bytes.
///
/// Bigtable keeps no types, and no look at a cell can tell a small number from text. A row that is
/// [decoded](Self::decode) with a mapping is stored as it was once it is [encoded](Self::encode) with the same one.
///
/// ```
/// use firehaul::{CellTypes, Record};
///
/// let types: CellTypes = "string,stats:*=int32".parse()?;
/// let row: Record = r#"{"__key__":"ada","info":{"city":"London"},"stats":{"visits":7}}"#.parse()?;
///
/// let (mut stored, mut read) = (Record::new(), Record::new());
/// types.encode(&row, None, None, &mut stored)?;
/// assert!(stored.to_string().ends_with(r#"{"visits":{"__bytes__":"AAAABw=="}}}"#));
/// types.decode(&stored, &mut read)?;
/// assert_eq!(read.to_string(), row.to_string());
/// # Ok::<(), firehaul::Invalid>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct CellTypes {
    key: Option<CellType>,
    all: Option<CellType>,
    families: HashMap<String, Family>,
}

#[derive(Clone, Debug, Default)]
struct Family {
    all: Option<CellType>,
    columns: HashMap<String, Option<CellType>>,
}

/// Reads `NAME=TYPE` pairs with commas between them. A type alone is for `*`.
impl FromStr for CellTypes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::new(text.split(',').map(|pair| {
            let (name, kind) = pair.rsplit_once('=').unwrap_or(("*", pair));
            (name.trim(), kind.trim())
        }))
    }
}

impl CellTypes {
    /// From names, each with the name of its [`CellType`].
    ///
    /// A name is `family:qualifier`, `family:*`, `*` or `__key__`, and the narrowest one holds.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, Invalid> {
        let refuse = |cause: String| Invalid::new(message!("{}: {cause}", option("types")));
        let mut types = Self::default();
        for (name, kind) in pairs {
            let kind = kind.parse().map_err(refuse)?;
            if types.slot(name, kind).map_err(refuse)?.replace(kind).is_some() {
                return Err(refuse(format!("{} is given twice; keep one", Quoted(name))));
            }
        }
        Ok(types)
    }

    fn slot(&mut self, name: &str, kind: CellType) -> Result<&mut Option<CellType>, String> {
        use CellType::{Bytes, Int32, Int64, String};
        match (name, name.split_once(':')) {
            (KEY, _) if matches!(kind, Bytes | String | Int64 | Int32) => Ok(&mut self.key),
            (KEY, _) => Err(format!("{KEY} can be bytes, string, int64 or int32")),
            ("*", _) => Ok(&mut self.all),
            (_, None | Some(("" | "*", _))) => Err(format!(
                "{} names no column; write FAMILY:QUALIFIER, FAMILY:*, * or {KEY}",
                Quoted(name)
            )),
            (_, Some((family, qualifier))) => {
                let family = self.families.entry(family.into()).or_default();
                Ok(match qualifier {
                    "*" => &mut family.all,
                    _ => family.columns.entry(qualifier.into()).or_default(),
                })
            }
        }
    }

    /// The type of the row keys. Of the types for `*`, only `string` covers them.
    pub fn key_type(&self) -> CellType {
        self.key.or(self.all.filter(|&all| all == CellType::String)).unwrap_or_default()
    }

    /// Gives the type of each qualifier in a family.
    fn in_family(&self, family: &str) -> impl Fn(&str) -> CellType {
        let family = self.families.get(family);
        let default = family.and_then(|family| family.all).or(self.all).unwrap_or_default();
        move |qualifier| {
            family.and_then(|family| *family.columns.get(qualifier)?).unwrap_or(default)
        }
    }

    /// Fills `out` with a row as a scan gave it, with values of their types. An error names the key and the column.
    pub fn decode(&self, row: &Record, out: &mut Record) -> Result<(), Invalid> {
        let mut walk = Walk::new(row, out, Direction::Decode);
        // The two commonest mappings need no look at any name.
        match (self.families.is_empty(), self.key_type(), self.all.unwrap_or_default()) {
            (true, CellType::Bytes, CellType::Bytes) => walk.all_as_bytes(),
            (true, CellType::String, CellType::String) if row.blob.is_empty() => {
                walk.to.nodes.extend_from_slice(&row.nodes);
            }
            _ => walk.row(self, None).map_err(|cause| row.blame(cause))?,
        }
        Ok(())
    }

    /// Fills `out` with a record whose typed values are their cells' bytes. An error names the key and the column.
    ///
    /// `family` and `id` are those of the writer's rules, since they say which fields are cells and which is the key.
    pub fn encode(
        &self,
        record: &Record,
        family: Option<&str>,
        id: Option<&str>,
        out: &mut Record,
    ) -> Result<(), Invalid> {
        // The key comes from the field's value, and not from the bytes of its cell.
        if matches!(record.get(KEY), None | Some(Value::Null))
            && let Some(id) = id.and_then(|name| record.id_field(name))
        {
            let mut keyed = record.clone();
            keyed.push(KEY, id.value());
            return self.encode_keyed(&keyed, family, out);
        }
        self.encode_keyed(record, family, out)
    }

    fn encode_keyed(
        &self,
        record: &Record,
        family: Option<&str>,
        out: &mut Record,
    ) -> Result<(), Invalid> {
        let mut walk = Walk::new(record, out, Direction::Encode);
        walk.row(self, family).map_err(|cause| record.blame(cause))
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Decode,
    Encode,
}

/// Copies a record node by node. The copy starts with all the text and bytes, so every span holds in both.
struct Walk<'a> {
    from: &'a Record,
    to: &'a mut Record,
    direction: Direction,
}

/// Where a cell is, and its type.
#[derive(Clone, Copy)]
struct Column<'a> {
    /// None for the row key.
    name: Option<(&'a str, &'a str)>,
    kind: CellType,
}

impl<'a> Walk<'a> {
    fn new(from: &'a Record, to: &'a mut Record, direction: Direction) -> Self {
        to.clear();
        to.text.push_str(&from.text);
        to.blob.extend_from_slice(&from.blob);
        (to.piece, to.flaw) = (from.piece, from.flaw.clone());
        Self { from, to, direction }
    }

    /// In a row that was read, every string is the key or a cell.
    fn all_as_bytes(&mut self) {
        let shift = self.to.blob.len() as u32;
        self.to.blob.extend_from_slice(self.from.text.as_bytes());
        self.to.nodes.extend_from_slice(&self.from.nodes);
        for node in &mut self.to.nodes {
            if let Kind::Str(Span(start, end)) = node.kind {
                node.kind = Kind::Bytes(Span(start + shift, end + shift));
            }
        }
    }

    fn row(&mut self, types: &CellTypes, flat_family: Option<&str>) -> Result<(), Invalid> {
        for node in self.siblings(0..self.from.nodes.len()) {
            let field = Field::new(self.from, node.start);
            let name = field.key();
            match flat_family.map(|family| (family, name)).or_else(|| name.split_once(':')) {
                _ if name == KEY && matches!(field.value(), Value::Null) => {}
                _ if name == KEY => {
                    self.cell(node, Column { name: None, kind: types.key_type() })?
                }
                _ if is_reserved(name.as_bytes()) => self.keep(node)?,
                Some(name @ (family, qualifier)) => {
                    let kind = types.in_family(family)(qualifier);
                    self.column(node, Column { name: Some(name), kind })?;
                }
                None if matches!(field.value(), Value::Map(_)) => {
                    let type_of = types.in_family(name);
                    self.members(node, |walk, node, qualifier| match qualifier {
                        "__delete__" => walk.keep(node),
                        _ => {
                            let name = Some((name, qualifier));
                            walk.column(node, Column { name, kind: type_of(qualifier) })
                        }
                    })?;
                }
                None => self.keep(node)?,
            }
        }
        Ok(())
    }

    fn column(&mut self, node: Range<usize>, column: Column<'_>) -> Result<(), Invalid> {
        match Field::new(self.from, node.start).value() {
            Value::Array(items) if column.kind != CellType::Json || are_versions(&items) => self
                .members(node, |walk, version, _| {
                    walk.members(version, |walk, part, name| match name {
                        "value" => walk.cell(part, column),
                        _ => walk.keep(part),
                    })
                }),
            _ => self.cell(node, column),
        }
    }

    #[inline]
    fn cell(&mut self, node: Range<usize>, column: Column<'_>) -> Result<(), Invalid> {
        let (field, key) = (Field::new(self.from, node.start), self.from.nodes[node.start].key);
        let misfit = |cause| column.misfit(cause);
        match (self.direction, field.value()) {
            (Direction::Decode, Value::Str(_)) if column.kind == CellType::String => {
                self.keep(node)?
            }
            (Direction::Decode, Value::Str(text)) => {
                column.kind.decode(text.as_bytes(), key, self.to).map_err(misfit)?;
            }
            (Direction::Decode, Value::Bytes(bytes)) => {
                column.kind.decode(bytes, key, self.to).map_err(misfit)?;
            }
            (Direction::Decode, _) => self.keep(node)?,
            (Direction::Encode, _) => match column.kind.encode(field).map_err(misfit)? {
                Some(bytes) => self.to.push_value(key, bytes[..].into()),
                None => self.keep(node)?,
            },
        }
        Ok(())
    }

    /// Copies a map or an array, and leaves each member to `each`. Any other value is kept.
    #[inline]
    fn members(
        &mut self,
        node: Range<usize>,
        mut each: impl FnMut(&mut Self, Range<usize>, &'a str) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        let open = match self.from.nodes[node.start].kind {
            Kind::Map(_) => Kind::OPEN_MAP,
            Kind::Array(_) => Kind::OPEN_ARRAY,
            _ => return self.keep(node),
        };
        self.to.begin(self.from.nodes[node.start].key, open)?;
        for member in self.siblings(node.start + 1..node.end) {
            let name = Field::new(self.from, member.start).key();
            each(self, member, name)?;
        }
        self.to.end();
        Ok(())
    }

    #[inline]
    fn keep(&mut self, node: Range<usize>) -> Result<(), Invalid> {
        let Node { key, kind } = self.from.nodes[node.start];
        match kind {
            Kind::Map(_) | Kind::Array(_) => {
                self.to.push_value(key, Field::new(self.from, node.start).value());
            }
            _ => self.to.push_node(key, kind),
        }
        Ok(())
    }

    /// The values in a stretch of nodes, each as the stretch that it takes with all that is in it.
    #[inline]
    fn siblings(&self, mut nodes: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let from = self.from;
        std::iter::from_fn(move || {
            let start = nodes.next()?;
            if let Kind::Map(end) | Kind::Array(end) = from.nodes[start].kind {
                nodes.start = nodes.end.min(end as usize);
            }
            Some(start..nodes.start)
        })
    }
}

impl Column<'_> {
    #[cold]
    fn misfit(self, cause: String) -> Invalid {
        let place = match self.name {
            Some((family, qualifier)) => {
                format!("column {}", Quoted(&format!("{family}:{qualifier}")))
            }
            None => "the row key".into(),
        };
        let kind = self.kind;
        Invalid::new(message!(
            "{place} does not fit {kind}, since {cause}; check {}",
            option("types")
        ))
    }
}
