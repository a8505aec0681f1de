"""Kubernetes' own stable, writable resources as of 1.37, for the commands that have no cluster to ask.

A test compares this table with the discovery of the API server that the tests run.
"""

from proxy.model.discovery import Discovery, Served

# Each word is a kind, followed by its subresources. A leading "!" marks a cluster-scoped kind.
_KINDS = {
    "v1": """
        Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim/status PodTemplate
        Pod/attach/binding/ephemeralcontainers/eviction/exec/log/portforward/proxy/resize/status
        ReplicationController/scale/status ResourceQuota/status Secret ServiceAccount/token
        Service/proxy/status !Namespace/finalize/status !Node/proxy/status !PersistentVolume/status""",
    "admissionregistration.k8s.io/v1": """
        !MutatingWebhookConfiguration !ValidatingWebhookConfiguration
        !MutatingAdmissionPolicy !MutatingAdmissionPolicyBinding
        !ValidatingAdmissionPolicy/status !ValidatingAdmissionPolicyBinding""",
    "apiextensions.k8s.io/v1": "!CustomResourceDefinition/status",
    "apiregistration.k8s.io/v1": "!APIService/status",
    "apps/v1": """
        ControllerRevision DaemonSet/status Deployment/scale/status ReplicaSet/scale/status
        StatefulSet/scale/status""",
    "authentication.k8s.io/v1": "!SelfSubjectReview !TokenReview",
    "authorization.k8s.io/v1": """
        LocalSubjectAccessReview !SelfSubjectAccessReview !SelfSubjectRulesReview !SubjectAccessReview""",
    "autoscaling/v1": "HorizontalPodAutoscaler/status",
    "autoscaling/v2": "HorizontalPodAutoscaler/status",
    "batch/v1": "CronJob/status Job/status",
    "certificates.k8s.io/v1": """
        PodCertificateRequest/status !CertificateSigningRequest/approval/status !ClusterTrustBundle""",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "!FlowSchema/status !PriorityLevelConfiguration/status",
    "networking.k8s.io/v1": "Ingress/status NetworkPolicy !IngressClass !IPAddress !ServiceCIDR/status",
    "node.k8s.io/v1": "!RuntimeClass",
    "policy/v1": "PodDisruptionBudget/status",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding !ClusterRole !ClusterRoleBinding",
    "resource.k8s.io/v1": """
        ResourceClaim/status ResourceClaimTemplate !DeviceClass !DeviceTaintRule/status !ResourceSlice""",
    "scheduling.k8s.io/v1": "!PriorityClass",
    "storage.k8s.io/v1": """
        CSIStorageCapacity !CSIDriver !CSINode !StorageClass !VolumeAttachment/status
        !VolumeAttributesClass""",
    "storagemigration.k8s.io/v1": "!StorageVersionMigration/status",
}


def _served(api_version: str, word: str) -> Served:
    group, _, version = api_version.rpartition("/")
    kind, *subresources = word.removeprefix("!").split("/")
    resource = "endpoints" if kind == "Endpoints" else Discovery().plural(group, kind)
    return Served(group, version, resource, kind, not word.startswith("!"), frozenset(subresources))


BUILT_IN = Discovery(_served(version, word) for version, words in _KINDS.items() for word in words.split())
BUILT_IN_GROUPS = frozenset(BUILT_IN.groups())
