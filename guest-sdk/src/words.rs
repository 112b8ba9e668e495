//! The contract's open sets of words, as enums that a later host may outgrow.

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
            /// One that a later host has, and this SDK does not know. Match it with `_`.
            #[doc(hidden)]
            Other,
        }

        impl $name {
            pub(crate) fn parse(word: impl AsRef<str>) -> Self {
                match word.as_ref() {
                    $($word => Self::$variant,)*
                    _ => Self::Other,
                }
            }
        }

        /// As the host spells it.
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                    Self::Other => "other",
                })
            }
        }
    };
}

words! {
    /// Why a handler is called.
    Cause {
        /// See [`Registry::reconcile`](crate::Registry::reconcile).
        Reconcile = "reconcile",
        /// See [`Registry::event`](crate::Registry::event).
        Event = "event",
        /// See [`Registry::create`](crate::Registry::create).
        Create = "create",
        /// See [`Registry::update`](crate::Registry::update).
        Update = "update",
        /// See [`Registry::delete`](crate::Registry::delete).
        Delete = "delete",
        /// See [`Registry::leave`](crate::Registry::leave).
        Leave = "leave",
        /// See [`Registry::resume`](crate::Registry::resume).
        Resume = "resume",
        /// See [`Registry::timer`](crate::Registry::timer).
        Timer = "timer",
        /// See [`Registry::daemon`](crate::Registry::daemon).
        Daemon = "daemon",
        /// See [`Registry::index`](crate::Registry::index).
        Index = "index",
        /// See [`Registry::startup`](crate::Registry::startup).
        Startup = "startup",
        /// See [`Registry::cleanup`](crate::Registry::cleanup).
        Cleanup = "cleanup",
        /// See [`Registry::probe`](crate::Registry::probe).
        Probe = "probe",
        /// See [`Registry::validate`](crate::Registry::validate).
        Validate = "validate",
        /// See [`Registry::mutate`](crate::Registry::mutate).
        Mutate = "mutate",
        /// See [`Registry::convert`](crate::Registry::convert).
        Convert = "convert",
        /// See [`Handler::when`](crate::Handler::when).
        Predicate = "predicate",
    }
}

words! {
    /// What a watch event says.
    EventType {
        /// The object was there before the subscription.
        Listed = "listed",
        /// It is new.
        Added = "added",
        /// It has changed.
        Modified = "modified",
        /// It is gone.
        Deleted = "deleted",
    }
}

words! {
    /// Why a daemon is asked to stop, or why `cleanup` runs.
    StopReason {
        /// The object is being deleted.
        Deleted = "deleted",
        /// The object no longer matches.
        Unmatched = "unmatched",
        /// Another version takes over.
        Swap = "swap",
        /// The plugin was removed.
        Unload = "unload",
        /// Another replica takes over.
        Standby = "standby",
        /// The plugin or the object is paused.
        Paused = "paused",
        /// The host is stopping.
        Shutdown = "shutdown",
    }
}

words! {
    /// How a run-time subscription is doing. It recovers by itself from each bad state.
    SubscriptionState {
        /// Its objects are being listed.
        Syncing = "syncing",
        /// It is up to date.
        Watching = "watching",
        /// A resource that it names is not served.
        Waiting = "waiting",
        /// The host or the plugin may not watch what it names.
        Forbidden = "forbidden",
        /// What it names has become ambiguous or unwatchable.
        Failed = "failed",
    }
}

words! {
    /// What a request under admission does.
    Operation {
        /// It creates the object.
        Create = "CREATE",
        /// It replaces or patches the object.
        Update = "UPDATE",
        /// It deletes the object.
        Delete = "DELETE",
        /// It connects to a subresource, such as a pod's `exec`.
        Connect = "CONNECT",
    }
}
