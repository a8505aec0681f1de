# Generated from deploy/chart by `make generate`. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: webhook-proxy
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: webhook-proxy
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: webhook-proxy
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webhookroutepolicies.webhookproxy.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: webhookproxy.dev
  scope: Cluster
  names:
    kind: WebhookRoutePolicy
    listKind: WebhookRoutePolicyList
    plural: webhookroutepolicies
    singular: webhookroutepolicy
    shortNames:
    - whrp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Priority
      type: integer
      jsonPath: .spec.priority
    - name: Routing
      type: string
      jsonPath: .spec.routing
    - name: Namespaces
      type: integer
      jsonPath: .status.selectedNamespaces
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: WebhookRoutePolicy is the administrator's say over the WebhookRoutes of some namespaces.
        required:
        - spec
        type: object
        properties:
          apiVersion:
            description: The versioned schema of this object.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: The namespaces, and what holds there.
            properties:
              namespaceSelector:
                description: The namespaces that the policy applies to, by their labels. Empty selects every namespace.
                type: object
                properties:
                  matchLabels:
                    description: Labels that the object must carry.
                    maxProperties: 64
                    type: object
                    additionalProperties:
                      maxLength: 63
                      pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                      type: string
                  matchExpressions:
                    description: Tests that the object's labels must pass.
                    maxItems: 64
                    type: array
                    items:
                      description: A test of one label.
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                          type: string
                        operator:
                          description: How the label is tested. NotIn and DoesNotExist match an object that lacks
                            the label.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          maxItems: 256
                          type: array
                          items:
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                            type: string
                      x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-preserve-unknown-fields: true
              priority:
                default: 0
                description: For each field, the policy with the highest priority that sets it wins. Among equals,
                  the first by name does. The proxy's flags decide what no policy sets.
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              routing:
                enum:
                - Enabled
                - Disabled
                type: string
                description: Disabled puts the namespace's routes out of force, and refuses new ones. Enabled overrides
                  a policy of lower priority, but never a namespace that the flags exclude.
              maxTimeoutSeconds:
                maximum: 30
                minimum: 1
                type: integer
                description: A longer timeoutSeconds is cut to this.
              excludeResources:
                description: Resources that are never routed, such as secrets, deployments.apps or *.shop.example.
                  These add up, over all policies that select the namespace and the flags.
                maxItems: 100
                type: array
                items:
                  maxLength: 317
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|\*\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                  type: string
              sharedBackends:
                enum:
                - Allowed
                - Forbidden
                type: string
                description: Whether the namespace's routes may name another namespace's Service. With no policy,
                  they may.
              reinvocation:
                enum:
                - WithinNamespace
                - AfterClusterWebhooks
                type: string
                description: With AfterClusterWebhooks, an IfNeeded mutator is also called again after a cluster-wide
                  webhook has changed the object. With no policy, it is WithinNamespace.
              budgets:
                type: object
                description: What each selected namespace may store and use. Each field overrides the flag of the
                  same name.
                properties:
                  maxRoutes:
                    format: int64
                    minimum: 1
                    type: integer
                    description: WebhookRoutes in one namespace.
                  maxRules:
                    format: int64
                    minimum: 1
                    type: integer
                    description: Rules in one namespace. A rule counts once for each pair of group and resource
                      that it names.
                  maxRouteBytes:
                    format: int64
                    minimum: 1
                    type: integer
                    description: The memory that one namespace's WebhookRoutes may take in a replica.
                  maxCalls:
                    format: int64
                    minimum: 1
                    type: integer
                    description: Calls that one namespace may have in flight on a replica.
                  maxAnswerBytes:
                    format: int64
                    minimum: 1
                    type: integer
                    description: The size of one answer, and of one review's patches together.
                  maxBufferedBytes:
                    format: int64
                    minimum: 1
                    type: integer
                    description: Reviews and answers that one namespace may hold in a replica's memory.
                  maxPatchShare:
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    description: The share of a core that one namespace's reviews, patches and other work may take.
                    minimum: 0
                  maxConditionShare:
                    exclusiveMinimum: true
                    maximum: 1
                    type: number
                    description: The share of a core that one namespace's match conditions and validations may take.
                    minimum: 0
                  conditionTimeout:
                    exclusiveMinimum: true
                    maximum: 30
                    type: number
                    description: Processor seconds for one webhook's match conditions and validations.
                    minimum: 0
                x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What the proxy made of the policy.
            properties:
              observedGeneration:
                description: The generation of the policy that the proxy last acted on.
                format: int64
                minimum: 0
                type: integer
              selectedNamespaces:
                description: How many namespaces the policy selects.
                minimum: 0
                type: integer
              conditions:
                description: 'Accepted: the proxy can read the whole spec.'
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the object's state.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: Which aspect it is.
                      maxLength: 316
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      type: string
                    message:
                      description: The cause and the fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that the condition describes.
                      format: int64
                      minimum: 0
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webhookroutes.webhookproxy.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: webhookproxy.dev
  scope: Namespaced
  names:
    kind: WebhookRoute
    listKind: WebhookRouteList
    plural: webhookroutes
    singular: webhookroute
    shortNames:
    - whr
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Service
      type: string
      jsonPath: .spec.backend.service.name
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Healthy
      type: string
      jsonPath: .status.conditions[?(@.type=="BackendHealthy")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: WebhookRoute has the writes to its own namespace reviewed by a Service, or judged by CEL.
        required:
        - spec
        type: object
        properties:
          apiVersion:
            description: The versioned schema of this object.
            type: string
          kind:
            description: The kind of this object.
            type: string
          metadata:
            type: object
          spec:
            type: object
            x-kubernetes-validations:
            - message: backend is required, unless every webhook has validations
              rule: has(self.backend) || (!has(self.mutating) || size(self.mutating) == 0) && (!has(self.conversion)
                || size(self.conversion) == 0) && (!has(self.validating) || self.validating.all(each, has(each.validations)))
            description: The backend, and the requests that it receives.
            properties:
              backend:
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set exactly one of caBundle, caFrom and issueCertificate
                  rule: 'has(self.injectCABundle) && self.injectCABundle ? !(has(self.caFrom) && has(self.issueCertificate)
                    && self.issueCertificate) : [has(self.caBundle), has(self.caFrom), has(self.issueCertificate)
                    && self.issueCertificate].exists_one(each, each)'
                description: The HTTPS server that receives this route's reviews. A route needs none if all its
                  webhooks have validations.
                properties:
                  service:
                    required:
                    - name
                    type: object
                    description: The Service that leads to the backend. Its certificate must name <name>.<namespace>.svc.
                    properties:
                      name:
                        description: The Service's name. It needs a cluster IP, so it cannot be headless or an ExternalName.
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                      port:
                        default: 443
                        description: One of the Service's TCP ports.
                        maximum: 65535
                        minimum: 1
                        type: integer
                      namespace:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                        description: Unset means the route's. A Service in another namespace must list the route's
                          namespace in its annotation webhookproxy.dev/allowed-namespaces.
                    x-kubernetes-preserve-unknown-fields: true
                  caBundle:
                    maxLength: 349525
                    minLength: 1
                    type: string
                    description: The PEM certificates to trust, in base64. Set this, caFrom or issueCertificate.
                  caFrom:
                    required:
                    - name
                    type: object
                    description: An object in the route's namespace that holds the certificates to trust, followed
                      as it changes. A Role must let the proxy's ServiceAccount get it. Set this, caBundle or issueCertificate.
                    properties:
                      kind:
                        default: Secret
                        description: The kind of object that holds the CA.
                        enum:
                        - Secret
                        - ConfigMap
                        type: string
                      name:
                        description: The object's name.
                        maxLength: 253
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                        type: string
                      key:
                        default: ca.crt
                        description: The key that holds the PEM certificates.
                        maxLength: 253
                        pattern: ^([-._a-zA-Z0-9]+)$
                        type: string
                      overlapSeconds:
                        maximum: 86400
                        minimum: 0
                        type: integer
                        description: How long a CA stays trusted after a new one has replaced it, so that the backend
                          can load its new certificate. Unset means 3600, and 0 ends that trust at once. If several
                          routes name the same key, the shortest applies.
                    x-kubernetes-preserve-unknown-fields: true
                  issueCertificate:
                    type: boolean
                    description: With true, the proxy keeps a certificate for the Service in the Secret webhook-proxy-backend,
                      in the Service's namespace, and trusts it. The backend mounts that Secret. Set this, caBundle
                      or caFrom.
                  injectCABundle:
                    type: boolean
                    description: With true, the backend's operator writes caBundle as it runs, through its sidecar.
                      Until then the route needs no CA, and from then on caBundle takes the place of caFrom or issueCertificate.
                  selfRecovery:
                    default: true
                    description: While the backend cannot be reached, admits the writes that restart a backend in
                      this namespace, if they come from the cluster's own components or from a user who may change
                      this route.
                    type: boolean
                x-kubernetes-preserve-unknown-fields: true
              validating:
                description: Validating webhooks. All that match are called at the same time.
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                items:
                  description: A webhook that allows or denies a request.
                  required:
                  - name
                  - rules
                  type: object
                  properties:
                    name:
                      description: Identifies the webhook in denials, Events and metrics. Unique within its list.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    path:
                      default: /
                      description: The URL path on the backend, sent as it is written.
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9._~/]*)$
                      type: string
                    rules:
                      description: The requests that the webhook receives. One matching rule is enough.
                      maxItems: 128
                      minItems: 1
                      type: array
                      items:
                        description: A set of operations on a set of resources.
                        required:
                        - apiGroups
                        - apiVersions
                        - resources
                        - operations
                        type: object
                        properties:
                          apiGroups:
                            description: API groups. "" is the core group and "*" is every group.
                            maxItems: 64
                            minItems: 1
                            type: array
                            items:
                              maxLength: 253
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)?)$
                              type: string
                          apiVersions:
                            description: API versions. "*" is every version.
                            maxItems: 16
                            minItems: 1
                            type: array
                            items:
                              maxLength: 63
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*))$
                              type: string
                          resources:
                            description: Plural resource names. "pods/exec" is a subresource, "pods/*" is Pods and
                              their subresources, "*" is every resource but no subresource, and "*/*" is everything.
                            maxItems: 256
                            minItems: 1
                            type: array
                            items:
                              maxLength: 127
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)(/(\*|[a-z0-9][-a-z0-9.]*))?)$
                              type: string
                          operations:
                            description: Operations. "*" is all four.
                            maxItems: 8
                            minItems: 1
                            type: array
                            items:
                              enum:
                              - CREATE
                              - UPDATE
                              - DELETE
                              - CONNECT
                              - '*'
                              type: string
                          scope:
                            default: Namespaced
                            description: Both values mean the same, because a route only ever sees namespaced objects.
                            enum:
                            - Namespaced
                            - '*'
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    failurePolicy:
                      default: Fail
                      description: 'What a failed call means: Fail refuses the request and Ignore lets it pass.'
                      enum:
                      - Fail
                      - Ignore
                      type: string
                    matchPolicy:
                      default: Equivalent
                      description: With Equivalent, a request made through another API version is converted and
                        sent too.
                      enum:
                      - Equivalent
                      - Exact
                      type: string
                    objectSelector:
                      description: Calls the webhook only if the object or the old object has matching labels.
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that the object must carry.
                          maxProperties: 64
                          type: object
                          additionalProperties:
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                            type: string
                        matchExpressions:
                          description: Tests that the object's labels must pass.
                          maxItems: 64
                          type: array
                          items:
                            description: A test of one label.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                                type: string
                              operator:
                                description: How the label is tested. NotIn and DoesNotExist match an object that
                                  lacks the label.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                maxItems: 256
                                type: array
                                items:
                                  maxLength: 63
                                  pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    matchConditions:
                      description: Calls the webhook only if all are true. If none is false and one errs, failurePolicy
                        applies.
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                      items:
                        description: A CEL expression that must be true for the webhook to be called.
                        required:
                        - name
                        - expression
                        type: object
                        properties:
                          name:
                            description: Identifies the condition in messages.
                            maxLength: 317
                            pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                            type: string
                          expression:
                            description: A boolean CEL expression over object, oldObject and request. There is no
                              authorizer.
                            maxLength: 8192
                            minLength: 1
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    timeoutSeconds:
                      default: 10
                      description: How long a call may take. A namespace's webhooks of one type share 30 seconds.
                      maximum: 30
                      minimum: 1
                      type: integer
                    sideEffects:
                      default: None
                      description: The backend's promise that a dry run changes nothing. Dry runs are sent under
                        both values.
                      enum:
                      - None
                      - NoneOnDryRun
                      type: string
                    admissionReviewVersions:
                      default:
                      - v1
                      description: The AdmissionReview versions that the backend reads. The first of v1 and v1beta1
                        is used.
                      maxItems: 8
                      type: array
                      x-kubernetes-validations:
                      - message: must include v1 or v1beta1
                        rule: '''v1'' in self || ''v1beta1'' in self'
                      items:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                    enforcement:
                      default: Deny
                      description: Warn turns a denial or a failed call into a warning. Audit only records it, in
                        an audit annotation and a metric.
                      enum:
                      - Deny
                      - Warn
                      - Audit
                      type: string
                    validations:
                      maxItems: 256
                      minItems: 1
                      type: array
                      description: With these, the webhook calls no backend. The proxy judges the request itself,
                        as Kubernetes would by a ValidatingAdmissionPolicy, and the first that fails gives the denial.
                      items:
                        description: A test that a request must pass.
                        required:
                        - expression
                        type: object
                        properties:
                          expression:
                            description: A boolean CEL expression over object, oldObject, request, namespaceObject,
                              params and variables. There is no authorizer. If it is false the request is denied,
                              and if it errs failurePolicy applies.
                            maxLength: 32768
                            minLength: 1
                            type: string
                          message:
                            maxLength: 8192
                            type: string
                            description: What the writer is told. Unset means "failed expression:" and the expression.
                          messageExpression:
                            maxLength: 32768
                            minLength: 1
                            type: string
                            description: A CEL expression that gives the message. If it errs, or its result is empty,
                              over 5 KiB or of several lines, `message` is used.
                          reason:
                            enum:
                            - Unauthorized
                            - Forbidden
                            - Invalid
                            - RequestEntityTooLarge
                            type: string
                            description: The denial's reason, whose status code is 401, 403, 422 or 413. Unset means
                              Invalid.
                        x-kubernetes-preserve-unknown-fields: true
                    variables:
                      maxItems: 256
                      type: array
                      description: Named expressions for the validations.
                      items:
                        description: A value that the validations, and the later variables, read as variables.<name>.
                        required:
                        - name
                        - expression
                        type: object
                        properties:
                          name:
                            description: A CEL identifier, unique within its list.
                            maxLength: 253
                            pattern: ^([_a-zA-Z][_a-zA-Z0-9]*)$
                            type: string
                          expression:
                            description: A CEL expression. It is evaluated only if it is read, and at most once
                              for a request.
                            maxLength: 32768
                            minLength: 1
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    params:
                      description: Any JSON, which the match conditions, variables and validations read as params.
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              mutating:
                description: 'Mutating webhooks. They are called in order: by route name, then by position in this
                  list.'
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                items:
                  description: A webhook that may also patch the object.
                  required:
                  - name
                  - rules
                  type: object
                  properties:
                    name:
                      description: Identifies the webhook in denials, Events and metrics. Unique within its list.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    path:
                      default: /
                      description: The URL path on the backend, sent as it is written.
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9._~/]*)$
                      type: string
                    rules:
                      description: The requests that the webhook receives. One matching rule is enough.
                      maxItems: 128
                      minItems: 1
                      type: array
                      items:
                        description: A set of operations on a set of resources.
                        required:
                        - apiGroups
                        - apiVersions
                        - resources
                        - operations
                        type: object
                        properties:
                          apiGroups:
                            description: API groups. "" is the core group and "*" is every group.
                            maxItems: 64
                            minItems: 1
                            type: array
                            items:
                              maxLength: 253
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)?)$
                              type: string
                          apiVersions:
                            description: API versions. "*" is every version.
                            maxItems: 16
                            minItems: 1
                            type: array
                            items:
                              maxLength: 63
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*))$
                              type: string
                          resources:
                            description: Plural resource names. "pods/exec" is a subresource, "pods/*" is Pods and
                              their subresources, "*" is every resource but no subresource, and "*/*" is everything.
                            maxItems: 256
                            minItems: 1
                            type: array
                            items:
                              maxLength: 127
                              pattern: ^((\*|[a-z0-9][-a-z0-9.]*)(/(\*|[a-z0-9][-a-z0-9.]*))?)$
                              type: string
                          operations:
                            description: Operations. "*" is all four.
                            maxItems: 8
                            minItems: 1
                            type: array
                            items:
                              enum:
                              - CREATE
                              - UPDATE
                              - DELETE
                              - CONNECT
                              - '*'
                              type: string
                          scope:
                            default: Namespaced
                            description: Both values mean the same, because a route only ever sees namespaced objects.
                            enum:
                            - Namespaced
                            - '*'
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    failurePolicy:
                      default: Fail
                      description: 'What a failed call means: Fail refuses the request and Ignore lets it pass.'
                      enum:
                      - Fail
                      - Ignore
                      type: string
                    matchPolicy:
                      default: Equivalent
                      description: With Equivalent, a request made through another API version is converted and
                        sent too.
                      enum:
                      - Equivalent
                      - Exact
                      type: string
                    objectSelector:
                      description: Calls the webhook only if the object or the old object has matching labels.
                      type: object
                      properties:
                        matchLabels:
                          description: Labels that the object must carry.
                          maxProperties: 64
                          type: object
                          additionalProperties:
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                            type: string
                        matchExpressions:
                          description: Tests that the object's labels must pass.
                          maxItems: 64
                          type: array
                          items:
                            description: A test of one label.
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                                type: string
                              operator:
                                description: How the label is tested. NotIn and DoesNotExist match an object that
                                  lacks the label.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                maxItems: 256
                                type: array
                                items:
                                  maxLength: 63
                                  pattern: ^(([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)$
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    matchConditions:
                      description: Calls the webhook only if all are true. If none is false and one errs, failurePolicy
                        applies.
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                      items:
                        description: A CEL expression that must be true for the webhook to be called.
                        required:
                        - name
                        - expression
                        type: object
                        properties:
                          name:
                            description: Identifies the condition in messages.
                            maxLength: 317
                            pattern: ^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$
                            type: string
                          expression:
                            description: A boolean CEL expression over object, oldObject and request. There is no
                              authorizer.
                            maxLength: 8192
                            minLength: 1
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                    timeoutSeconds:
                      default: 10
                      description: How long a call may take. A namespace's webhooks of one type share 30 seconds.
                      maximum: 30
                      minimum: 1
                      type: integer
                    sideEffects:
                      default: None
                      description: The backend's promise that a dry run changes nothing. Dry runs are sent under
                        both values.
                      enum:
                      - None
                      - NoneOnDryRun
                      type: string
                    admissionReviewVersions:
                      default:
                      - v1
                      description: The AdmissionReview versions that the backend reads. The first of v1 and v1beta1
                        is used.
                      maxItems: 8
                      type: array
                      x-kubernetes-validations:
                      - message: must include v1 or v1beta1
                        rule: '''v1'' in self || ''v1beta1'' in self'
                      items:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                    reinvocationPolicy:
                      default: Never
                      description: With IfNeeded, the webhook is called once more if a later one in this namespace
                        changed the object. A WebhookRoutePolicy can extend that to the cluster's own webhooks.
                      enum:
                      - Never
                      - IfNeeded
                      type: string
                    enforcement:
                      enum:
                      - Deny
                      - Warn
                      - Audit
                      type: string
                      description: Unset means Deny. With Warn and Audit the patch is reported and not applied,
                        and a denial or a failed call blocks nothing. Warn also tells the writer, in a warning.
                  x-kubernetes-preserve-unknown-fields: true
              conversion:
                description: Conversion webhooks. Each takes effect only if the administrator opted its CRD and
                  this namespace in.
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - crd
                x-kubernetes-list-type: map
                items:
                  description: A conversion webhook for one CRD.
                  required:
                  - crd
                  type: object
                  properties:
                    crd:
                      description: The CRD's name, as plural.group.
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$
                      type: string
                    path:
                      default: /
                      description: The URL path on the backend, sent as it is written.
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9._~/]*)$
                      type: string
                    conversionReviewVersions:
                      default:
                      - v1
                      description: The ConversionReview versions that the backend reads. The first of v1 and v1beta1
                        is used.
                      maxItems: 8
                      type: array
                      x-kubernetes-validations:
                      - message: must include v1 or v1beta1
                        rule: '''v1'' in self || ''v1beta1'' in self'
                      items:
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)$
                        type: string
                  x-kubernetes-preserve-unknown-fields: true
              suspend:
                type: boolean
                description: 'With true, the route is out of force: its webhooks are not called, and it is not Ready.'
              reportMessages:
                type: boolean
                description: With true, the route's Events also carry the backend's messages. A message can quote
                  a Secret, and more people may read Events than Secrets.
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            description: What the proxy made of the route.
            properties:
              observedGeneration:
                description: The generation of the route that the proxy last acted on.
                format: int64
                minimum: 0
                type: integer
              conditions:
                description: 'Accepted: the spec is valid. ResolvedRefs: all that it names exists. Ready: it is
                  being enforced. BackendHealthy: the backend can be reached, and its answers can be used.'
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: One aspect of the object's state.
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: Which aspect it is.
                      maxLength: 316
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      type: string
                    message:
                      description: The cause and the fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that the condition describes.
                      format: int64
                      minimum: 0
                      type: integer
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
              policies:
                description: The administrator's policies for this namespace, in order of precedence.
                maxItems: 32
                type: array
                items:
                  description: A WebhookRoutePolicy that selects the route's namespace.
                  required:
                  - name
                  type: object
                  properties:
                    name:
                      description: The policy's name.
                      maxLength: 253
                      type: string
                    sets:
                      description: What it decides here, each as field=value. A value that another policy overrides
                        is left out.
                      maxItems: 128
                      type: array
                      items:
                        maxLength: 512
                        type: string
---
# Bind this to a Prometheus that may read every tenant's series.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy-metrics
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes, webhookroutepolicies]
    verbs: [list, watch]
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes/status, webhookroutepolicies/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # With a name, `create` covers only a server-side apply of that name. No other Secret can be read or made.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-proxy-backend]
    verbs: [get, list, watch, create, patch, delete]
  # To tell whether a caller is a tenant's Pod, or an aggregated API server's.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  # While a backend cannot be reached, selfRecovery looks up which Pods and workloads are its own.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [0-webhook-proxy, webhook-proxy-guard]
    verbs: [get, list, watch, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [0-webhook-proxy]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy-edit
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Not webhookroutes/status: only the proxy says that a route is Ready.
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhook-proxy-view
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes, webhookroutes/status]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: webhook-proxy
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: webhook-proxy
subjects:
  - kind: ServiceAccount
    name: webhook-proxy
    namespace: "webhook-proxy"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: webhook-proxy
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
rules:
  # Each replica has a Lease under a name of its own, beside the leader's.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [webhook-proxy]
    verbs: [get, update]
  # The canary's dry run. It is a server-side apply, so the name does limit `create`.
  - apiGroups: [webhookproxy.dev]
    resources: [webhookroutes]
    resourceNames: [webhook-proxy-canary]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-proxy-tls]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: webhook-proxy
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: webhook-proxy
subjects:
  - kind: ServiceAccount
    name: webhook-proxy
    namespace: "webhook-proxy"
---
apiVersion: v1
kind: Service
metadata:
  name: webhook-proxy
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    app.kubernetes.io/name: webhook-proxy
  ports:
    - name: https
      port: 9443
      targetPort: https
    - name: metrics
      port: 8080
      targetPort: metrics
    - name: secure-metrics
      port: 8443
      targetPort: secure-metrics
---
# Each replica counts its own calls, and a tenant may not list them. So its Prometheus finds them in DNS.
apiVersion: v1
kind: Service
metadata:
  name: webhook-proxy-replicas
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: webhook-proxy
  ports:
    # Not the name that the ServiceMonitor selects, or it would scrape each replica twice.
    - name: tenant-metrics
      port: 8443
      targetPort: secure-metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook-proxy
  namespace: "webhook-proxy"
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: webhook-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: webhook-proxy
        app.kubernetes.io/version: 0.3.0
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
        sidecar.istio.io/inject: "false"
      annotations:
        consul.hashicorp.com/connect-inject: "false"
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: webhook-proxy
      # The Service's link variables would set WEBHOOK_PROXY_PORT, which is the variable for --port.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      # The shutdown delay, 30 seconds for the slowest review, and time to exit.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: webhook-proxy
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: webhook-proxy
          matchLabelKeys:
          - pod-template-hash
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: webhook-proxy
          image: "webhook-proxy:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 1536Mi
            requests:
              cpu: 250m
              memory: 256Mi
          args:
            - serve
            - --namespace=webhook-proxy
            - "--host=::"
            - --log-level=info
            - --shutdown-delay=5
            - --condition-workers=3
            - --max-total-buffered-bytes=335544320
            - --condition-timeout=0.5
            - --max-answer-bytes=4194304
            - --max-buffered-bytes=134217728
            - --max-calls=512
            - --max-condition-share=0.25
            - --max-patch-share=0.25
            - --max-route-bytes=16777216
            - --max-routes=64
            - --max-rules=4096
          ports:
            - name: https
              containerPort: 9443
            - name: metrics
              containerPort: 8080
            - name: secure-metrics
              containerPort: 8443
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 90
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient, because a replica that is only busy still answers reviews.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 10
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # Python's ssl module reads keys from files only. In memory, they never reach the node's disk.
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 16Mi
---
# The proxy fills in `webhooks`. With the field absent here, an upgrade leaves it alone.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 0-webhook-proxy
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
  annotations:
    admissions.enforcer/disabled: "true"
---
# The proxy fills in `webhooks`. With the field absent here, an upgrade leaves it alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: 0-webhook-proxy
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
  annotations:
    admissions.enforcer/disabled: "true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: webhook-proxy-guard
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
  annotations:
    admissions.enforcer/disabled: "true"
# The proxy fills in each `caBundle`.
webhooks:
  - name: guard.webhookproxy.dev
    clientConfig:
      service:
        name: webhook-proxy
        namespace: "webhook-proxy"
        port: 9443
        path: /guard
    rules:
      - apiGroups: [webhookproxy.dev]
        apiVersions: [v1alpha1]
        resources: [webhookroutes]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    matchConditions:
      - name: spec-changed
        expression: oldObject == null || object.spec != oldObject.spec
      - name: lacks-a-right-or-is-the-canary
        expression: "(request.dryRun && object.metadata.name == 'webhook-proxy-canary') || !authorizer.group('*').resource('*').check('*').allowed()"
  # A writer who holds every right can gain none, and must be able to restore routes before the proxy serves.
  # What Velero restores is not checked again, since today's policies and limits could refuse it.
  - name: admins.guard.webhookproxy.dev
    clientConfig:
      service:
        name: webhook-proxy
        namespace: "webhook-proxy"
        port: 9443
        path: /guard
    rules:
      - apiGroups: [webhookproxy.dev]
        apiVersions: [v1alpha1]
        resources: [webhookroutes]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchConditions:
      - name: spec-changed
        expression: oldObject == null || object.spec != oldObject.spec
      - name: holds-every-right
        expression: "!(request.dryRun && object.metadata.name == 'webhook-proxy-canary') && authorizer.group('*').resource('*').check('*').allowed()"
      - name: not-restored
        expression: "!(oldObject == null && has(object.metadata.labels) && 'velero.io/restore-name' in object.metadata.labels)"
  # This only catches typos, and a policy can be written while the proxy is down.
  - name: policies.guard.webhookproxy.dev
    clientConfig:
      service:
        name: webhook-proxy
        namespace: "webhook-proxy"
        port: 9443
        path: /guard/policies
    rules:
      - apiGroups: [webhookproxy.dev]
        apiVersions: [v1alpha1]
        resources: [webhookroutepolicies]
        operations: [CREATE, UPDATE]
        scope: Cluster
    matchPolicy: Equivalent
    sideEffects: None
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    matchConditions:
      - name: spec-changed
        expression: oldObject == null || object.spec != oldObject.spec
      - name: not-restored
        expression: "!(oldObject == null && has(object.metadata.labels) && 'velero.io/restore-name' in object.metadata.labels)"
---
# By default all ServiceAccounts share one priority level, which a tenant can fill with writes that wait for
# its own webhook. The proxy would then lose its Lease, and the guard could not check anybody's rights.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: webhook-proxy
  labels:
    app.kubernetes.io/name: webhook-proxy
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration:
    name: workload-high
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByNamespace
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: webhook-proxy
            namespace: "webhook-proxy"
      # All but the writes of Events. Those can wait for a tenant's webhook, and would hold this level's seats.
      resourceRules:
        - verbs: [get, list, watch]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
        - verbs: ["*"]
          apiGroups:
            - admissionregistration.k8s.io
            - apiextensions.k8s.io
            - authentication.k8s.io
            - authorization.k8s.io
            - coordination.k8s.io
            - webhookproxy.dev
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
        - verbs: ["*"]
          apiGroups: [""]
          resources: [secrets]
          namespaces: ["*"]
      nonResourceRules:
        - verbs: [get]
          nonResourceURLs: ["*"]
