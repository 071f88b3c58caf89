use anyhow::Result;
use clap::Subcommand;
use loam_proto::{Name, Ref, v1};

use super::Named;
use crate::{Client, client::Call, output::print};

/// Remove an atespace, a template or an actor
#[derive(Subcommand)]
pub(super) enum Delete {
    /// Remove an empty atespace
    #[command(alias = "atespaces")]
    Atespace { name: Name },
    /// Remove a template; actors made from it go on working
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate(Named),
    /// Stop an actor and remove it, with all its state
    #[command(alias = "actors")]
    Actor(Named),
}

impl Delete {
    pub async fn run(self, client: &Client) -> Result<()> {
        let mut control = client.control();
        let deleted = match self {
            Self::Atespace { name } => {
                let atespace = Some(v1::ObjectRef { name: name.to_string(), ..Default::default() });
                control
                    .delete_atespace(v1::DeleteAtespaceRequest { atespace, options: None })
                    .await
                    .to("delete atespace")?;
                format!("atespace {name}")
            }
            Self::ActorTemplate(named) => {
                let name = Ref::from(named);
                let request = v1::DeleteActorTemplateRequest { actor_template: Some((&name).into()), options: None };
                control.delete_actor_template(request).await.to("delete actor template")?;
                format!("actor template {name}")
            }
            Self::Actor(named) => {
                let name = Ref::from(named);
                let request = v1::DeleteActorRequest { actor: Some((&name).into()), options: None };
                control.delete_actor(request).await.to("delete actor")?;
                format!("actor {name}")
            }
        };
        print(&format!("{deleted} deleted"))
    }
}
