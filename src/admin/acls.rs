//! Access control lists.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::DeleteAclsMatchingAcl;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::dispatch::{Effect, Route};
use super::error::check;
use super::{Admin, AdminError, Results, text};

/// What a filter has for a number that it doesn't care about.
const ANY: i8 = 1;

/// Makes an enum of each list of Kafka's numbers.
macro_rules! numbered {
    ($($(#[$doc:meta])+ $name:ident { $($(#[$about:meta])+ $variant:ident = $number:literal,)+ })+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])+ $variant,)+
            /// One that redial doesn't know, by Kafka's number.
            Other(i8),
        }

        impl $name {
            fn to_wire(self) -> i8 {
                match self {
                    $(Self::$variant => $number,)+
                    Self::Other(number) => number,
                }
            }

            fn read(number: i8) -> Self {
                match number {
                    $($number => Self::$variant,)+
                    _ => Self::Other(number),
                }
            }
        }
    )+};
}

numbered! {
    /// What an ACL guards.
    ResourceKind {
        /// A topic.
        Topic = 2,
        /// A group.
        Group = 3,
        /// The cluster, whose name is `kafka-cluster`.
        Cluster = 4,
        /// A `transactional.id`.
        TransactionalId = 5,
        /// A delegation token.
        DelegationToken = 6,
        /// A user, for whom tokens are made.
        User = 7,
    }

    /// How an ACL's name is compared with a resource's.
    Pattern {
        /// They are the same, or the ACL's is `*`.
        Literal = 3,
        /// The resource's starts with the ACL's.
        Prefixed = 4,
        /// Only in a filter: every ACL that applies to the name, by either rule.
        Matching = 2,
    }

    /// What an ACL allows or denies.
    Operation {
        /// Every operation.
        All = 2,
        /// Consuming, or being in a group.
        Read = 3,
        /// Producing.
        Write = 4,
        /// Creating topics.
        Create = 5,
        /// Deleting topics, records or groups.
        Delete = 6,
        /// Adding partitions, or changing ACLs.
        Alter = 7,
        /// Seeing metadata and offsets.
        Describe = 8,
        /// What brokers ask of each other.
        ClusterAction = 9,
        /// Reading configs.
        DescribeConfigs = 10,
        /// Changing configs.
        AlterConfigs = 11,
        /// Getting a producer id.
        IdempotentWrite = 12,
        /// Creating delegation tokens.
        CreateTokens = 13,
        /// Seeing delegation tokens.
        DescribeTokens = 14,
    }

    /// Whether an ACL allows or denies.
    Permission {
        /// It denies, whatever others allow.
        Deny = 2,
        /// It allows.
        Allow = 3,
    }
}

/// One rule of access.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Acl {
    /// The kind of resource.
    pub kind: ResourceKind,
    /// The name of the resource.
    pub name: String,
    /// How that name is compared.
    pub pattern: Pattern,
    /// Whom it is about, such as `User:billing`.
    pub principal: String,
    /// The address that they connect from, or `*`.
    pub host: String,
    /// What they do.
    pub operation: Operation,
    /// Whether they may.
    pub permission: Permission,
}

/// Chooses the ACLs that have all the fields that are set. The default chooses **every** ACL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct AclFilter {
    /// See [`Acl::kind`].
    pub kind: Option<ResourceKind>,
    /// See [`Acl::name`].
    pub name: Option<String>,
    /// See [`Acl::pattern`].
    pub pattern: Option<Pattern>,
    /// See [`Acl::principal`].
    pub principal: Option<String>,
    /// See [`Acl::host`].
    pub host: Option<String>,
    /// See [`Acl::operation`].
    pub operation: Option<Operation>,
    /// See [`Acl::permission`].
    pub permission: Option<Permission>,
}

impl Acl {
    /// Allows an operation on the resource of just this name, from any host. Set the fields for
    /// any other rule.
    pub fn allow(
        principal: impl Into<String>,
        operation: Operation,
        kind: ResourceKind,
        name: impl Into<String>,
    ) -> Self {
        Self {
            kind,
            name: name.into(),
            pattern: Pattern::Literal,
            principal: principal.into(),
            host: "*".into(),
            operation,
            permission: Permission::Allow,
        }
    }

    fn to_wire(&self) -> AclCreation {
        AclCreation::default()
            .with_resource_type(self.kind.to_wire())
            .with_resource_name(text(&self.name))
            .with_resource_pattern_type(self.pattern.to_wire())
            .with_principal(text(&self.principal))
            .with_host(text(&self.host))
            .with_operation(self.operation.to_wire())
            .with_permission_type(self.permission.to_wire())
    }
}

/// An ACL from a reply, which has the fields of its resource and of its rule under these names.
macro_rules! read_acl {
    ($resource:expr, $rule:expr) => {
        Acl {
            kind: ResourceKind::read($resource.resource_type),
            name: $resource.resource_name.to_string(),
            pattern: Pattern::read($resource.pattern_type),
            principal: $rule.principal.to_string(),
            host: $rule.host.to_string(),
            operation: Operation::read($rule.operation),
            permission: Permission::read($rule.permission_type),
        }
    };
}

/// Sets a filter's fields in either request that has them.
macro_rules! with_filter {
    ($request:ty, $filter:expr) => {
        <$request>::default()
            .with_resource_type_filter($filter.kind.map_or(ANY, ResourceKind::to_wire))
            .with_resource_name_filter($filter.name.as_deref().map(text))
            .with_pattern_type_filter($filter.pattern.map_or(ANY, Pattern::to_wire))
            .with_principal_filter($filter.principal.as_deref().map(text))
            .with_host_filter($filter.host.as_deref().map(text))
            .with_operation($filter.operation.map_or(ANY, Operation::to_wire))
            .with_permission_type($filter.permission.map_or(ANY, Permission::to_wire))
    };
}

/// Chooses just this ACL.
impl From<Acl> for AclFilter {
    fn from(acl: Acl) -> Self {
        Self {
            kind: Some(acl.kind),
            name: Some(acl.name),
            pattern: Some(acl.pattern),
            principal: Some(acl.principal),
            host: Some(acl.host),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        }
    }
}

/// ACLs. They need Kafka 2.0, and a cluster that has an authorizer.
impl Admin {
    /// The ACLs that the filter chooses, sorted.
    pub async fn describe_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>, AdminError> {
        let reply = self
            .ask_anyone(with_filter!(DescribeAclsRequest, filter))
            .await?;
        check(reply.error_code, &reply.error_message)?;
        let mut acls = Vec::new();
        for resource in &reply.resources {
            acls.extend(resource.acls.iter().map(|rule| read_acl!(resource, rule)));
        }
        acls.sort();
        Ok(acls)
    }

    /// Adds ACLs. One that is there already is no error.
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Results<Acl, ()> {
        let ask = |target, acls: Vec<Acl>| async move {
            let request = CreateAclsRequest::default()
                .with_creations(acls.iter().map(Acl::to_wire).collect());
            let reply = self.client.send(target, request).await?.results;
            let results = reply
                .iter()
                .map(|it| check(it.error_code, &it.error_message));
            Ok(acls.into_iter().zip(results).collect())
        };
        self.dispatch(
            Effect::Write,
            BTreeSet::from_iter(acls),
            |_| Route::Controller,
            ask,
        )
        .await
    }

    /// Deletes the ACLs that each filter chooses, and says which those were.
    pub async fn delete_acls(
        &self,
        filters: impl IntoIterator<Item = AclFilter>,
    ) -> Results<AclFilter, Results<Acl, ()>> {
        let ask = |target, filters: Vec<AclFilter>| async move {
            let on_wire = filters.iter().map(|it| with_filter!(DeleteAclsFilter, it));
            let request = DeleteAclsRequest::default().with_filters(on_wire.collect());
            let reply = self.client.send(target, request).await?.filter_results;
            let results = reply.iter().map(|it| {
                check(it.error_code, &it.error_message)?;
                Ok(it.matching_acls.iter().map(deleted).collect())
            });
            Ok(filters.into_iter().zip(results).collect())
        };
        self.dispatch(
            Effect::Write,
            BTreeSet::from_iter(filters),
            |_| Route::Controller,
            ask,
        )
        .await
    }
}

fn deleted(acl: &DeleteAclsMatchingAcl) -> (Acl, Result<(), AdminError>) {
    let result = check(acl.error_code, &acl.error_message).map_err(|error| {
        let is_doubtful = error.leaves_doubt();
        error.in_doubt(is_doubtful)
    });
    (read_acl!(acl, acl), result)
}
