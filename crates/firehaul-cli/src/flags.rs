//! Flags that several commands share.

use firehaul::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct ConnectionFlags {
    /// Bigtable: the app profile to use
    #[arg(long, value_name = "ID")]
    app_profile: Option<String>,
    /// A regional or private TLS endpoint, in place of Google's usual one
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
}

impl ConnectionFlags {
    pub(crate) fn settings(&self) -> Settings {
        let settings = self.app_profile.iter().fold(Settings::default(), Settings::app_profile);
        self.endpoint.iter().fold(settings, Settings::endpoint)
    }
}
