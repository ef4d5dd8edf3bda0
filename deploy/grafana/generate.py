"""Writes the dashboards with Grafana's Foundation SDK: python -m deploy.grafana.generate"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.grafana.panels import DASHBOARDS, Panel

FOLDER = Path(__file__).parent / "dashboards"
SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
GRID_COLUMNS = 24


def _visualisation(panel: Panel) -> stat.Panel | table.Panel | timeseries.Panel:
    if panel.kind == "stat":
        last = common.ReduceDataOptions().calcs(["lastNotNull"])
        return stat.Panel().reduce_options(last).color_mode(styles.BigValueColorMode.NONE)
    if panel.kind == "table":
        columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": panel.legend}}
        return (
            table.Panel()
            .with_transformation(models.DataTransformerConfig(id_val="organize", options=columns))
            # Not the panel's unit: that would also format job ids and ports as seconds.
            .override_by_name(panel.legend, [models.DynamicConfigValue(id_val="unit", value=panel.unit)])
        )
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(styles.LegendDisplayMode.LIST)
        .placement(styles.LegendPlacement.BOTTOM)
    )
    tooltip = (
        common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    )
    lines = timeseries.Panel().legend(legend).tooltip(tooltip).min(0)
    if panel.kind == "stack":
        lines.fill_opacity(35).stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
    return lines


def _query(panel: Panel) -> prometheus.Dataquery:
    query = (
        prometheus.Dataquery()
        .ref_id("A")
        .datasource(SOURCE)
        .expr(panel.query.replace("@", 'cluster=~"$cluster"'))
    )
    if panel.kind == "table":
        return query.instant().format(PromQueryFormat.TABLE)
    return query.instant() if panel.kind == "stat" else query.range().legend_format(panel.legend)


def render(name: str) -> str:
    title, panels = DASHBOARDS[name]
    clusters = (
        dashboard.QueryVariable("cluster")
        .label("Cluster")
        .datasource(SOURCE)
        .query("label_values(jobtail_source_up, cluster)")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .current(models.VariableOption(text="All", value="$__all"))
    )
    links = dashboard.DashboardLink("jobtail").type(models.DashboardLinkType.DASHBOARDS).tags(["jobtail"])
    board = (
        dashboard.Dashboard(f"jobtail: {title}")
        .uid(f"jobtail-{name}")
        .tags(["jobtail"])
        .refresh("1m")
        .time("now-6h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(links.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Datasource").type("prometheus"))
        .with_variable(clusters)
    )
    x = y = 0
    for number, panel in enumerate(panels, 1):
        width, height = (6, 4) if panel.kind == "stat" else (12, 8)
        shown = _visualisation(panel).id(number).title(panel.title).description(panel.note).datasource(SOURCE)
        shown.unit("none" if panel.kind == "table" else panel.unit).with_target(_query(panel))
        board.with_panel(shown.grid_pos(models.GridPos(h=height, w=width, x=x, y=y)))
        x, y = (0, y + height) if x + width == GRID_COLUMNS else (x + width, y)
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    for name in DASHBOARDS:
        (FOLDER / f"{name}.json").write_text(render(name))
