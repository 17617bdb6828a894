"""The candidate models, simplest first. Their budgets depend on the number of rows, never on the clock."""

from churn_pipeline.model.additive import Additive
from churn_pipeline.model.encoding import Encoder
from churn_pipeline.model.external import External
from churn_pipeline.model.learner import Learner
from churn_pipeline.model.trees import Trees
from churn_pipeline.model.user_code import user_estimators
from churn_pipeline.project import Project

ADDITIVE, SMALL_TREES, DEEP_TREES, BLEND = ("additive logistic", "small boosted trees", "deep boosted trees", "blend")


def learners(project: Project, encoder: Encoder) -> dict[str, Learner]:
    category_counts = encoder.category_counts
    own: dict[str, Learner] = {
        ADDITIVE: Additive(category_counts),
        SMALL_TREES: Trees(category_counts, leaves=6, distance=18),
        DEEP_TREES: Trees(category_counts, leaves=31, distance=30, min_leaf_rows=20),
    }
    return own | {name: External(encoder, name, each) for name, each in user_estimators(project).items()}
