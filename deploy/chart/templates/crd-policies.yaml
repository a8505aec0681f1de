# Generated from proxy/model by `make generate`. Do not edit.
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
