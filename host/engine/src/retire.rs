//! Finds a plugin's records and finalizers through its footprint, and takes them off.

use crate::api::error::ApiError;
use crate::api::request::{Request, Verb};
use crate::data::catalog::Catalog;
use crate::data::json::merge_patch;
use crate::data::object::{Object, Reference};
use crate::data::resource::View;
use crate::declare::kopf::KopfTakeover;
use crate::ports::api::{Api, list, read};
use crate::stored::finalizers::{has_finalizer, set_finalizer};
use crate::stored::footprint::Place;
use crate::stored::keys::RecordKeys;
use crate::stored::record_draft::{RecordDraft, Remembered};
use serde_json::{Value, json};
use std::sync::Arc;

const MOST_CONFLICTS: usize = 10;

/// An object that has a plugin's record or finalizer.
pub struct Marked {
    pub(crate) view: View,
    pub(crate) object: Arc<Object>,
    plugin: String,
    keys: RecordKeys,
}

impl Marked {
    /// All that a plugin has marked in one place. A resource that is no longer served has none.
    pub async fn find(
        api: &dyn Api,
        catalog: &Catalog,
        plugin: &str,
        place: &Place,
    ) -> Result<Vec<Self>, ApiError> {
        let Some(view) = catalog.named(&place.resource).map(View::metadata) else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        let request = Request::new(Verb::List, &view, &place.namespace, "");
        let listed = list(api, &request, |object| {
            if object.is_marked_by(plugin) {
                found.push(Self {
                    view: view.clone(),
                    object: Arc::new(object),
                    plugin: plugin.into(),
                    keys: RecordKeys::new(plugin),
                });
            }
            Ok(())
        });
        match listed.await {
            Err(error) if error.code != 404 => Err(error),
            _ => Ok(found),
        }
    }

    /// Which object it is.
    pub fn reference(&self) -> Reference {
        self.object.reference(&self.view.resource)
    }

    /// Whether the plugin's finalizer keeps it from being deleted.
    pub fn has_finalizer(&self) -> bool {
        self.object
            .to_value()
            .is_ok_and(|object| has_finalizer(&object, &self.keys.usual))
    }

    /// Takes the record and the finalizer off, and touches nothing else.
    pub async fn release(&self, api: &dyn Api) -> Result<(), ApiError> {
        let unmark = |_: &Object, tree: &mut Value| {
            self.unmark(tree);
            Ok(())
        };
        self.edit(api, &self.view, self.object.clone(), None, unmark)
            .await
    }

    /// Replaces the record and the finalizer with kopf's state and finalizer.
    pub async fn give_to_kopf(&self, api: &dyn Api, kopf: &KopfTakeover) -> Result<(), ApiError> {
        let view = View::whole(self.view.resource.clone());
        let write = |object: &Object, tree: &mut Value| {
            let has_own = has_finalizer(tree, &self.keys.usual);
            if has_own && object.deleting {
                return Err(ApiError::conflict(
                    "it is being deleted, and can get no other finalizer; let the plugin finish that first",
                ));
            }
            let record = RecordDraft::open(&self.plugin, object, tree, &Remembered::default());
            kopf.write_state(&view.resource, &record.next, tree, has_own);
            self.unmark(tree);
            Ok(())
        };
        // Status goes first, since the record is needed for both.
        let status = view.resource.has_status.then_some("status");
        for subresource in status.map(Some).into_iter().chain([None]) {
            let live = read(api, &view, &self.object.key).await?;
            if let Some(live) =
                live.filter(|live| live.uid == self.object.uid && live.is_marked_by(&self.plugin))
            {
                self.edit(api, &view, live, subresource, &write).await?;
            }
        }
        Ok(())
    }

    fn unmark(&self, object: &mut Value) {
        self.keys.erase(object);
        set_finalizer(object, &self.keys.usual, false);
    }

    async fn edit(
        &self,
        api: &dyn Api,
        view: &View,
        mut object: Arc<Object>,
        subresource: Option<&str>,
        change: impl Fn(&Object, &mut Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        for conflicts in 0..MOST_CONFLICTS {
            let before = object.to_value().map_err(ApiError::bad_request)?;
            let mut after = before.clone();
            change(&object, &mut after)?;
            let patch = merge_patch(&before, &after).and_then(|patch| match subresource {
                Some(part) => Some(json!({ part: patch.get(part)? })),
                None => Some(patch),
            });
            let Some(patch) = patch else {
                return Ok(());
            };
            let request = Request {
                subresource: subresource.map(Into::into),
                ..Request::patch_after(conflicts, view, &object, patch)
                    .with("fieldManager", "kopje")
            };
            let is_conflict = request.conflict_test();
            match api.send(request).await {
                Err(error) if is_conflict(&error) => {}
                Err(error) if error.code != 404 => return Err(error),
                _ => return Ok(()),
            }
            match read(api, view, &object.key).await? {
                Some(fresh) if fresh.uid == object.uid => object = fresh,
                _ => return Ok(()),
            }
        }
        Err(ApiError::conflict("the object keeps changing"))
    }
}
