//! A job run against the embedded sandbox, to learn what the real one would do.

use std::time::Duration;

use firehaul_qos::{Profile, Qos, QosBuilder};
use firehaul_sandbox::{Config, Sandbox};

use crate::transport::{Route, default_project};
use crate::{Address, Database, Error, Settings};

/// A stand-in for a target. It checks the service's limits, takes preconditions and tables as met, and keeps
/// nothing. It needs no network and no credentials.
pub struct Rehearsal {
    sandbox: Sandbox,
    target: Database,
    real: Qos,
    unpaced: QosBuilder,
}

/// What the real job would cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// What Firestore would bill. Bigtable bills by the node, not by the write.
    pub billable: Option<Billable>,
    /// The least time that ramp-up and the rate limit allow.
    pub least_duration: Duration,
}

/// Operations that Firestore charges for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Billable {
    /// Documents set, merged, created or updated.
    pub writes: u64,
    /// Documents deleted.
    pub deletes: u64,
}

impl Rehearsal {
    /// Starts a sandbox in place of `address`.
    pub async fn start(
        mut address: Address,
        settings: &Settings,
        qos: &QosBuilder,
    ) -> Result<Self, Error> {
        let config = Config { discard: true, ..Config::default() };
        let sandbox = Sandbox::start(config).await.map_err(Error::file("the sandbox"))?;
        if address.project_mut().is_empty() {
            *address.project_mut() =
                default_project(&Route::Emulator(String::new())).unwrap_or("unnamed".into());
        }
        let ramp_up = match address {
            Address::Firestore { .. } => !crate::firestore::route(settings)?.is_emulator(),
            Address::Bigtable { .. } => false,
        };
        let target = Database::open_with(address, &settings.clone().emulator(sandbox.address()))?;
        let real = qos.build(&Profile { ramp_up, ..target.store().profile() })?;
        Ok(Self { sandbox, target, real, unpaced: qos.clone().ramp_up(false).rate(0.0) })
    }

    /// What to give the job as its target.
    pub fn target(&self) -> Database {
        self.target.clone()
    }

    /// What to give the job as its options: the real ones, without the waiting.
    pub fn qos(&self) -> QosBuilder {
        self.unpaced.clone()
    }

    /// The cost of a job that wrote this many records.
    pub fn forecast(&self, written: u64) -> Forecast {
        let stats = self.sandbox.stats();
        let billable = Billable { writes: stats.applied - stats.deletes, deletes: stats.deletes };
        Forecast {
            billable: matches!(self.target, Database::Firestore(_)).then_some(billable),
            least_duration: self.real.least_duration(written),
        }
    }
}
