//! An object, as a command line names it.

use crate::options::dns_label;
use crate::resources::query::Subject;

#[derive(clap::Args)]
pub(crate) struct ObjectArgument {
    /// The object, with its kind or resource as kubectl takes it; or KIND/NAMESPACE/NAME, as the
    /// log has it
    #[arg(value_name = "KIND/NAME", value_parser = parts)]
    object: std::vec::Vec<String>,
    /// Its namespace [default: the kubeconfig context's, or beside a host `default`]
    #[arg(long, short, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,
}

fn parts(text: &str) -> Result<Vec<String>, &'static str> {
    let parts: Vec<String> = text.split('/').map(Into::into).collect();
    let is_valid = (2..=3).contains(&parts.len()) && parts.iter().all(|part| !part.is_empty());
    is_valid
        .then_some(parts)
        .ok_or("write KIND/NAME, such as widget/first")
}

impl ObjectArgument {
    pub(crate) fn subject(&self, default_namespace: &str) -> Subject {
        let own = self.object.get(1).filter(|_| self.object.len() == 3);
        Subject {
            resource: self.object[0].clone(),
            namespace: own
                .or(self.namespace.as_ref())
                .map_or(default_namespace, |name| name)
                .into(),
            name: self.object[self.object.len() - 1].clone(),
        }
    }
}
