//! Creating the table and the families that a request needs, before it is sent.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use googleapis_tonic_google_bigtable_admin_v2::google::bigtable::admin::v2 as proto;
use prost::Message;
use proto::modify_column_families_request::{Modification, modification::Mod};
use proto::r#type::{self, Kind, aggregate, int64};
use tokio::sync::Mutex;
use tonic::Code;

use super::EMULATOR_VARIABLE;
use super::encode::is_family_name;
use super::field::{entry, mutation, request};
use crate::store::Request;
use crate::transport::{Call, Connection, Fate, Fault, Route, routing_headers};
use crate::wire::{own_field, own_fields};
use crate::{Error, Settings};

const GET_TABLE: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/GetTable";
const CREATE_TABLE: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/CreateTable";
const MODIFY_FAMILIES: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/ModifyColumnFamilies";

/// Changes to a table take longer than writes do.
const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Admin {
    connection: Connection,
    /// The families that each table is known to have.
    known: Mutex<HashMap<String, HashSet<String>>>,
}

impl Admin {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let route = Route::choose(settings, EMULATOR_VARIABLE, "bigtableadmin.googleapis.com")?;
        Ok(Self { connection: Connection::new(route, settings)?, known: Mutex::default() })
    }

    /// Waiting for the service's refusal would not do: the emulator applies part of an entry before it refuses.
    pub(super) async fn prepare(&self, table: &str, request: &Request) -> Result<(), Fault> {
        let needed = families(&request.body);
        // Without a bound, each request in flight would wait out the timeouts of all before it.
        let mut known =
            tokio::time::timeout(request.timeout, self.known.lock()).await.map_err(|_| {
                let message = format!("still waiting for the schema of {table}");
                Fault::local(Fate::NeverLeft, crate::Status::new(Code::Unavailable, message))
            })?;
        if known
            .get(table)
            .is_some_and(|families| needed.keys().all(|&family| families.contains(family)))
        {
            return Ok(());
        }
        match self.create_missing(table, &needed).await {
            Ok(()) => {
                known
                    .entry(table.into())
                    .or_default()
                    .extend(needed.keys().map(|&family| family.into()));
                Ok(())
            }
            // Whatever became of this call, no write has left. Another worker may have just made the same change.
            Err(fault) if fault.status.code() == Code::AlreadyExists => {
                Err(Fault::local(Fate::Refused, fault.status))
            }
            Err(Fault { fate: Fate::Fatal | Fate::Invalid, status, .. }) => Err(Fault::local(
                Fate::Fatal,
                crate::Status::new(
                    status.code(),
                    format!("creating {table}: {}", status.message()),
                ),
            )),
            Err(fault) => Err(Fault::local(Fate::NeverLeft, fault.status)),
        }
    }

    async fn create_missing(&self, name: &str, needed: &BTreeMap<&str, bool>) -> Result<(), Fault> {
        let (instance, table_id) = name.rsplit_once("/tables/").expect("a table's full name");
        let call = async |method, routed_by, body: Vec<u8>| {
            let call = Call {
                method,
                headers: routing_headers(instance, &[routed_by]),
                body: body.into(),
                timeout: TIMEOUT,
            };
            self.connection.unary::<proto::Table>(call).await
        };
        let missing_from = |table: &proto::Table| -> Vec<_> {
            let missing = needed.iter().filter(|&(&id, _)| !table.column_families.contains_key(id));
            missing.map(|(&id, &sums)| (id.to_owned(), family(sums))).collect()
        };
        let get = proto::GetTableRequest {
            name: name.into(),
            view: proto::table::View::SchemaView.into(),
        };
        let missing = match call(GET_TABLE, ("name", name), get.encode_to_vec()).await {
            Ok(table) => missing_from(&table),
            Err(fault) if fault.status.code() == Code::NotFound => {
                let column_families = missing_from(&proto::Table::default()).into_iter().collect();
                let create = proto::CreateTableRequest {
                    parent: instance.into(),
                    table_id: table_id.into(),
                    table: Some(proto::Table { column_families, ..Default::default() }),
                    ..Default::default()
                };
                call(CREATE_TABLE, ("parent", instance), create.encode_to_vec()).await?;
                metrics::counter!("firehaul_tables_created_total").increment(1);
                return Ok(());
            }
            Err(fault) => return Err(fault),
        };
        if !missing.is_empty() {
            let add = |(id, family)| Modification {
                id,
                r#mod: Some(Mod::Create(family)),
                ..Default::default()
            };
            let modifications = missing.into_iter().map(add).collect();
            let modify = proto::ModifyColumnFamiliesRequest {
                name: name.into(),
                modifications,
                ..Default::default()
            };
            call(MODIFY_FAMILIES, ("name", name), modify.encode_to_vec()).await?;
            let added = modify.modifications.len() as u64;
            metrics::counter!("firehaul_families_added_total").increment(added);
        }
        Ok(())
    }
}

/// The families that a request names, and whether each is added to.
fn families(body: &[u8]) -> BTreeMap<&str, bool> {
    let only = |number| move |(field, content)| (field == number).then_some(content);
    let entries = own_fields(body).filter_map(only(request::ENTRY));
    let mutations =
        entries.flat_map(own_fields).filter_map(only(entry::MUTATION)).flat_map(own_fields);
    let mut families = BTreeMap::new();
    for (kind, content) in mutations.filter(|&(kind, _)| kind != mutation::DELETE_FROM_ROW) {
        let name = own_field(content, mutation::FAMILY);
        if let (true, Ok(name)) = (is_family_name(name), str::from_utf8(name)) {
            *families.entry(name).or_default() |=
                matches!(kind, mutation::ADD_TO_CELL | mutation::MERGE_TO_CELL);
        }
    }
    families
}

/// A family that keeps every version, and holds sums of int64 if it is added to.
fn family(sums: bool) -> proto::ColumnFamily {
    let of_kind = |kind| proto::Type { kind: Some(kind) };
    let big_endian = int64::encoding::Encoding::BigEndianBytes(Default::default());
    let int64 = Kind::Int64Type(r#type::Int64 {
        encoding: Some(int64::Encoding { encoding: Some(big_endian) }),
    });
    let sum = r#type::Aggregate {
        input_type: Some(Box::new(of_kind(int64))),
        state_type: None,
        aggregator: Some(aggregate::Aggregator::Sum(aggregate::Sum {})),
    };
    proto::ColumnFamily {
        gc_rule: None,
        value_type: sums.then(|| of_kind(Kind::AggregateType(Box::new(sum)))),
    }
}
