//! What a document may hold, from "Quotas and limits" and "Storage size calculations".

use tonic::Status;

use super::fields::Fields;
use super::path::{Path, is_reserved};
use super::v1::Value;
use super::v1::value::ValueType;

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = MAX_DOCUMENT_BYTES - 89;
const MAX_FIELD_NAME_BYTES: usize = 1500;
const MAX_VECTOR_DIMENSIONS: usize = 2048;
pub(super) const MAX_DEPTH: usize = 20;

/// From year 1 to year 9999.
const TIMESTAMP_SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

/// The keys of the maps that stand for BSON values.
const BSON_KEYS: [&str; 8] = [
    "__int__",
    "__decimal128__",
    "__oid__",
    "__binary__",
    "__regex__",
    "__request_timestamp__",
    "__min__",
    "__max__",
];

/// Checks a document's fields, and floors its timestamps to microseconds as the service does.
pub(super) fn check_document(path: &Path, fields: &mut Fields) -> Result<(), Status> {
    let size = path.storage_size() + check_fields(fields, 0)? + 32;
    require!(size <= MAX_DOCUMENT_BYTES, "a document of {size} bytes is over {MAX_DOCUMENT_BYTES}");
    Ok(())
}

pub(super) fn check_field_name(name: &str) -> Result<(), Status> {
    let size = name.len();
    require!(size > 0, "a field name is empty");
    require!(
        size <= MAX_FIELD_NAME_BYTES,
        "a field name of {size} bytes is over {MAX_FIELD_NAME_BYTES}"
    );
    require!(!is_reserved(name), "the field name {name:.200} is reserved");
    Ok(())
}

fn check_fields(fields: &mut Fields, depth: usize) -> Result<usize, Status> {
    let tagged = depth > 0 && fields.len() == 1;
    let check = |(name, value): (&String, &mut Value)| {
        if !(tagged && BSON_KEYS.contains(&name.as_str())) {
            check_field_name(name)?;
        }
        let size = check_value(value, depth).map_err(|error| {
            Status::invalid_argument(format!("{name:.100}: {}", error.message()))
        })?;
        Ok(name.len() + 1 + size)
    };
    fields.iter_mut().map(check).sum()
}

/// Checks a value inside `depth` maps and arrays, and gives its storage size.
pub(super) fn check_value(value: &mut Value, depth: usize) -> Result<usize, Status> {
    let blob = |size: usize| {
        require!(size <= MAX_VALUE_BYTES, "a value of {size} bytes is over {MAX_VALUE_BYTES}");
        Ok(size)
    };
    let nests = matches!(value.value_type, Some(ValueType::ArrayValue(_) | ValueType::MapValue(_)));
    require!(
        depth + usize::from(nests) <= MAX_DEPTH,
        "maps and arrays nest deeper than {MAX_DEPTH}"
    );
    match &mut value.value_type {
        Some(ValueType::NullValue(_) | ValueType::BooleanValue(_)) => Ok(1),
        Some(ValueType::IntegerValue(_) | ValueType::DoubleValue(_)) => Ok(8),
        Some(ValueType::StringValue(text)) => Ok(blob(text.len())? + 1),
        Some(ValueType::BytesValue(bytes)) => blob(bytes.len()),
        Some(ValueType::ReferenceValue(name)) => Ok(Path::document(name)?.storage_size()),
        Some(ValueType::TimestampValue(time)) => {
            let valid = TIMESTAMP_SECONDS.contains(&time.seconds)
                && (0..1_000_000_000).contains(&time.nanos);
            require!(valid, "a timestamp is outside the years 1 to 9999");
            time.nanos -= time.nanos % 1000;
            Ok(8)
        }
        Some(ValueType::GeoPointValue(point)) => {
            let valid = point.latitude.abs() <= 90.0 && point.longitude.abs() <= 180.0;
            require!(valid, "a geo point is outside ±90 latitude, ±180 longitude");
            Ok(16)
        }
        Some(ValueType::ArrayValue(array)) => {
            let check = |item: &mut Value| {
                let nested = matches!(item.value_type, Some(ValueType::ArrayValue(_)));
                require!(!nested, "an array cannot directly hold an array");
                check_value(item, depth + 1)
            };
            array.values.iter_mut().map(check).sum()
        }
        Some(ValueType::MapValue(map)) if is_vector(&map.fields) => check_vector(&map.fields),
        Some(ValueType::MapValue(map)) => check_fields(&mut map.fields, depth + 1),
        _ => Err(Status::invalid_argument("a value has no type that can be stored")),
    }
}

fn kind<'a>(fields: &'a Fields, name: &str) -> Option<&'a ValueType> {
    fields.get(name)?.value_type.as_ref()
}

fn is_vector(fields: &Fields) -> bool {
    matches!(kind(fields, "__type__"), Some(ValueType::StringValue(name)) if name == "__vector__")
}

fn check_vector(fields: &Fields) -> Result<usize, Status> {
    let (Some(ValueType::ArrayValue(array)), 2) = (kind(fields, "value"), fields.len()) else {
        return Err(Status::invalid_argument(
            "a vector holds just __type__ and an array named value",
        ));
    };
    let dimensions = array.values.len();
    let fits = (1..=MAX_VECTOR_DIMENSIONS).contains(&dimensions);
    require!(fits, "a vector has {dimensions} dimensions, not 1 to {MAX_VECTOR_DIMENSIONS}");
    let double = |item: &Value| matches!(item.value_type, Some(ValueType::DoubleValue(_)));
    require!(array.values.iter().all(double), "a vector holds only doubles");
    Ok(8 * dimensions)
}
