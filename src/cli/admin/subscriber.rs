//! `tailrace subscriber`.

use super::{Admin, all_pages, reply, subscriber_view};
use crate::{
    cli::spec::{names, values::Scn},
    error::{Error, Result},
    proto::{
        AcknowledgeRequest, CreateSubscriberRequest, DeleteSubscriberRequest, Dialect, GetSubscriberRequest,
        Instantiation, ListSubscribersRequest, Subscriber, UpdateSubscriberRequest,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a subscriber, which holds the queue from its oldest LCR on
    #[command(after_help = "Example:
  tailrace subscriber create orders warehouse --instantiation-scn shop.orders=2267707")]
    Create {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        instantiations: Instantiations,
    },
    /// List a capture's subscribers
    #[command(after_help = "Example:\n  tailrace subscriber list orders")]
    List {
        /// The capture
        capture: String,
    },
    /// Show a subscriber's position and instantiation SCNs
    #[command(after_help = "Example:\n  tailrace subscriber show orders warehouse")]
    Show(Who),
    /// Set instantiation SCNs, keeping those of other tables
    #[command(after_help = "Example:\n  tailrace subscriber alter orders warehouse --instantiation-scn shop=2267707")]
    Alter {
        #[command(flatten)]
        who: Who,
        #[command(flatten)]
        instantiations: Instantiations,
        /// First remove all that it has
        #[arg(long, required_unless_present = "instantiation_scn")]
        clear: bool,
    },
    /// Record that a subscriber needs nothing up to a position any more
    #[command(after_help = "Example:\n  tailrace subscriber acknowledge orders warehouse POSITION")]
    Acknowledge {
        #[command(flatten)]
        who: Who,
        /// The position of an LCR or a heartbeat
        position: String,
    },
    /// Drop a subscriber, and free the queue that it alone held
    #[command(after_help = "Example:\n  tailrace subscriber drop orders warehouse")]
    Drop(Who),
}

#[derive(clap::Args)]
pub struct Who {
    /// The capture
    capture: String,
    /// The subscriber
    subscriber: String,
}

#[derive(clap::Args)]
pub struct Instantiations {
    /// The subscriber has this table, this schema or everything as of an SCN, and gets only later commits; repeatable
    #[arg(long, value_name = "[OWNER[.TABLE]=]SCN")]
    instantiation_scn: Vec<String>,
}

pub(super) async fn run(command: Command, mut admin: Admin) -> Result<()> {
    match command {
        Command::Create { who: Who { capture, subscriber: name }, instantiations } => {
            let mut subscriber = Subscriber { name: name.clone(), ..Default::default() };
            instantiations.set(admin.capture_dialect(&capture).await?, &mut subscriber.instantiations)?;
            let request = CreateSubscriberRequest { capture, subscriber: Some(subscriber) };
            let response = reply(admin.lcrs.create_subscriber(request).await)?;
            admin.show(&response, format!("Created subscriber {name}."))
        }
        Command::List { capture } => {
            let request = ListSubscribersRequest { capture, ..Default::default() };
            let response = all_pages!(admin.lcrs, list_subscribers, request, subscribers);
            admin.show(&response, subscriber_view::list(&response.subscribers))
        }
        Command::Show(Who { capture, subscriber }) => {
            let response = reply(admin.lcrs.get_subscriber(GetSubscriberRequest { capture, subscriber }).await)?;
            admin.show(&response, response.subscriber.as_ref().map(subscriber_view::details).unwrap_or_default())
        }
        Command::Alter { who: Who { capture, subscriber: name }, instantiations, clear } => {
            let request = GetSubscriberRequest { capture: capture.clone(), subscriber: name.clone() };
            let mut subscriber = reply(admin.lcrs.get_subscriber(request).await)?.subscriber.unwrap_or_default();
            if clear {
                subscriber.instantiations.clear();
            }
            instantiations.set(admin.capture_dialect(&capture).await?, &mut subscriber.instantiations)?;
            let request = UpdateSubscriberRequest { capture, subscriber: Some(subscriber), update_mask: None };
            let response = reply(admin.lcrs.update_subscriber(request).await)?;
            admin.show(&response, format!("Subscriber {name} is altered."))
        }
        Command::Acknowledge { who: Who { capture, subscriber }, position } => {
            let request = AcknowledgeRequest { capture, subscriber, position, ..Default::default() };
            let response = reply(admin.lcrs.acknowledge(request).await)?;
            admin.show(&response, format!("Acknowledged up to {}.", response.acknowledged_position))
        }
        Command::Drop(Who { capture, subscriber }) => {
            let text = format!("Dropped subscriber {subscriber}.");
            let response = reply(admin.lcrs.delete_subscriber(DeleteSubscriberRequest { capture, subscriber }).await)?;
            admin.show(&response, text)
        }
    }
}

impl Instantiations {
    fn set(&self, dialect: Dialect, list: &mut Vec<Instantiation>) -> Result<()> {
        for text in &self.instantiation_scn {
            let ((object_owner, object_name), scn) = match names::pair(text, "OWNER.TABLE=SCN") {
                Ok((scope, scn)) => {
                    let schema = names::one(dialect, scope).map(|owner| (owner, String::new()));
                    (schema.or_else(|_| names::table(dialect, scope))?, scn)
                }
                Err(_) => (Default::default(), text.as_str()),
            };
            let Scn(scn) = scn.parse().map_err(|advice| Error::invalid(format!("{text:?} has no SCN: {advice}")))?;
            list.retain(|entry| entry.object_owner != object_owner || entry.object_name != object_name);
            list.push(Instantiation { object_owner, object_name, scn });
        }
        Ok(())
    }
}
