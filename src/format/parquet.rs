//! Parquet, with typed columns. If a column's type cannot hold one of its values, the column is text in that file.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, PrimitiveBuilder, StringBuilder};
use arrow_array::types::{self, ArrowPrimitiveType};
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit, extension};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::typed::{self, NANOS_A_DAY, Typed};
use super::{flat, json};
use crate::model::{Batch, Column, Kind, Part, Type, Value, Values};

/// A row group is held in memory until it is written.
const ROW_GROUP_BYTES: usize = 12 << 20;

/// The writer abandons a column's dictionary once it outgrows this size, before it has cost much time.
const DICTIONARY_BYTES: usize = 64 << 10;

pub struct Writer<W: Write + Send> {
    schema: SchemaRef,
    writer: ArrowWriter<W>,
}

impl<W: Write + Send> Writer<W> {
    pub fn begin(rows: &RecordBatch, sink: W) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_column_dictionary_enabled(ColumnPath::from("_seq"), false)
            .set_column_encoding(ColumnPath::from("_seq"), Encoding::DELTA_BINARY_PACKED);
        let writer = ArrowWriter::try_new(sink, rows.schema(), Some(properties.build()))?;
        let mut writer = Self { schema: rows.schema(), writer };
        writer.write(rows)?;
        Ok(writer)
    }

    /// Whether `rows` have the same column types as the file.
    pub fn takes(&self, rows: &RecordBatch) -> bool {
        self.schema == rows.schema()
    }

    pub fn write(&mut self, rows: &RecordBatch) -> io::Result<()> {
        Ok(self.writer.write(rows)?)
    }

    pub fn finish(self) -> io::Result<W> {
        Ok(self.writer.into_inner()?)
    }
}

/// The rows of one part of `batch`. `first` is the `seq` of the part's first event.
pub fn rows(batch: &Batch, part: &Part, first: u64) -> io::Result<RecordBatch> {
    let stream = &*part.stream;
    let events = &part.events;
    let images = || events.iter().map(|event| event.row().map(|row| batch.images.get(row)));
    let mut rest: Vec<Option<Values<'_>>> = images().collect();
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    let mut values = Vec::new();
    for column in &stream.columns {
        values.clear();
        values.extend(rest.iter_mut().map(|row| row.as_mut().and_then(Iterator::next).unwrap_or(Value::Null)));
        let (field, array) = whole_column(column, &values);
        fields.push(field);
        arrays.push(array);
    }
    let extras: [&dyn Fn() -> ArrayRef; 5] = [
        &|| Arc::new(StringArray::from_iter_values(events.iter().map(|event| event.op.name()))),
        &|| Arc::new(Int64Array::from_value(batch.number, events.len())),
        &|| Arc::new(Int64Array::from_iter_values((first.cast_signed()..).take(events.len()))),
        &|| {
            Arc::new(
                TimestampMicrosecondArray::from_iter_values(events.iter().map(|event| event.ts)).with_timezone("UTC"),
            )
        },
        &|| Arc::new(images().map(|row| flat::missing(stream, row)).collect::<StringArray>()),
    ];
    for ((name, _), array) in flat::extra_columns(stream).iter().zip(extras.iter().map(|extra| extra())) {
        fields.push(Field::new(*name, array.data_type().clone(), *name == "_missing"));
        arrays.push(array);
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(io::Error::other)
}

fn whole_column(column: &Column, values: &[Value<'_>]) -> (Field, ArrayRef) {
    let typed = |of| if column.array { lists(of, column.kind, values) } else { scalars(of, column.kind, values) };
    let widened = || typed(values.iter().copied().fold(Type::of(column), typed::holding));
    let array = typed(Type::of(column)).or_else(widened).unwrap_or_else(|| texts(column.kind, values));
    (field(&column.name, &array), array)
}

fn field(name: &str, array: &ArrayRef) -> Field {
    let field = Field::new(name, array.data_type().clone(), true);
    if array.data_type() == &DataType::FixedSizeBinary(16) { field.with_extension_type(extension::Uuid) } else { field }
}

/// A column of arrays. `None` if an array has more than one dimension, or an element is not of the type.
fn lists(of: Type, kind: Kind, values: &[Value<'_>]) -> Option<ArrayRef> {
    let lists = || values.iter().map(|value| if let Value::Array(elements) = value { Some(*elements) } else { None });
    let elements: Vec<_> = lists().flatten().flatten().collect();
    if elements.iter().any(|element| matches!(element, Value::Array(_))) {
        return None;
    }
    let elements = scalars(of, kind, &elements)?;
    let offsets = OffsetBuffer::from_lengths(lists().map(|list| list.map_or(0, Iterator::count)));
    let present: NullBuffer = lists().map(|list| list.is_some()).collect();
    Some(Arc::new(ListArray::new(field("element", &elements).into(), offsets, elements, Some(present))))
}

fn texts(kind: Kind, values: &[Value<'_>]) -> ArrayRef {
    let mut builder = StringBuilder::with_capacity(values.len(), 16 * values.len());
    let mut text = Vec::new();
    for value in values {
        match value {
            Value::Null | Value::Missing => builder.append_null(),
            Value::Text(bytes)
                if kind != Kind::Binary
                    && let Ok(text) = str::from_utf8(bytes) =>
            {
                builder.append_value(text)
            }
            _ => {
                text.clear();
                json::plain(&mut text, kind, *value);
                builder.append_value(String::from_utf8_lossy(&text));
            }
        }
    }
    Arc::new(builder.finish())
}

/// Hands each value to `append`, as `pick` reads it. Returns `None` if a value is not of the type.
fn fill<T>(
    of: Type,
    values: &[Value<'_>],
    pick: impl Fn(Typed<'_>) -> Option<T>,
    mut append: impl FnMut(Option<T>),
) -> Option<()> {
    let mut scratch = Vec::new();
    for value in values {
        append(match typed::convert(*value, of, &mut scratch)? {
            Typed::Null => None,
            typed => Some(pick(typed)?),
        });
    }
    Some(())
}

fn primitives<T: ArrowPrimitiveType>(
    of: Type,
    values: &[Value<'_>],
    data_type: DataType,
    pick: impl Fn(Typed<'_>) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let mut builder = PrimitiveBuilder::<T>::with_capacity(values.len()).with_data_type(data_type);
    fill(of, values, pick, |value| builder.append_option(value))?;
    Some(Arc::new(builder.finish()))
}

fn scalars(of: Type, kind: Kind, values: &[Value<'_>]) -> Option<ArrayRef> {
    macro_rules! column {
        ($arrow:ident, $data_type:expr, $typed:pat => $native:expr) => {
            primitives::<types::$arrow>(of, values, $data_type, |typed| if let $typed = typed { $native } else { None })
        };
    }
    let zone = matches!(of, Type::Instant(_)).then(|| "UTC".into());
    match of {
        Type::Integer => column!(Int64Type, DataType::Int64, Typed::Integer(number) => Some(number)),
        Type::Unsigned => column!(UInt64Type, DataType::UInt64, Typed::Unsigned(number) => Some(number)),
        Type::Real => column!(Float32Type, DataType::Float32, Typed::Real(number) => Some(number)),
        Type::Double => column!(Float64Type, DataType::Float64, Typed::Double(number) => Some(number)),
        Type::Decimal(Some((precision @ ..=38, scale))) => {
            column!(Decimal128Type, DataType::Decimal128(precision as u8, scale as i8), Typed::Decimal(digits) => digits.scaled(scale))
        }
        Type::Date => {
            column!(Date32Type, DataType::Date32, Typed::Moment(day) => day.count(NANOS_A_DAY, 0)?.try_into().ok())
        }
        Type::Timestamp(..=6) | Type::Instant(..=6) => {
            column!(TimestampMicrosecondType, DataType::Timestamp(TimeUnit::Microsecond, zone), Typed::Moment(at) => at.count(1000, 0))
        }
        Type::Timestamp(_) | Type::Instant(_) => {
            column!(TimestampNanosecondType, DataType::Timestamp(TimeUnit::Nanosecond, zone), Typed::Moment(at) => at.count(1, 0))
        }
        Type::Boolean => {
            let mut builder = BooleanBuilder::with_capacity(values.len());
            fill(of, values, |typed| Some(typed == Typed::Boolean(true)), |truth| builder.append_option(truth))?;
            Some(Arc::new(builder.finish()))
        }
        Type::Uuid => {
            let mut builder = FixedSizeBinaryBuilder::new(16);
            let pick = |typed: Typed<'_>| if let Typed::Uuid(uuid) = typed { Some(uuid) } else { None };
            fill(of, values, pick, |uuid| match uuid {
                Some(uuid) => builder.append_value(uuid).expect("a UUID has 16 bytes"),
                None => builder.append_null(),
            })?;
            Some(Arc::new(builder.finish()))
        }
        Type::Binary => {
            let mut builder = BinaryBuilder::new();
            for value in values {
                match value {
                    Value::Binary(bytes) => builder.append_value(bytes),
                    Value::Null | Value::Missing => builder.append_null(),
                    _ => return None,
                }
            }
            Some(Arc::new(builder.finish()))
        }
        // Common readers turn wider decimals into floats, and refuse times of day.
        Type::Decimal(_) | Type::Time(_) | Type::Text | Type::Json(_) | Type::Any => Some(texts(kind, values)),
    }
}
