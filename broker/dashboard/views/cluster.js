// The members of a cluster, and how far behind the leader each is.

/** @import { Cluster, ClusterMember } from "../core/model.js" */

import { get, send } from "../core/api.js";
import { count, duration } from "../core/format.js";
import { defineView } from "../core/view.js";
import { actionButton } from "../parts/actions.js";
import { confirmThen } from "../parts/dialog.js";
import { heading, panel, tiles } from "../parts/panels.js";
import { table } from "../parts/table.js";
import { amount, badge, name, none } from "../parts/text.js";

const ROLES = { leader: "Leader", follower: "Follower", learner: "Learner" };
const REPLICAS = { same: "Same", differs: "Differs", damaged: "Damaged" };

export function cluster() {
  return defineView({
    title: "Cluster",
    section: "cluster",
    needsNoLeader: true,
    load: () => /** @type {Promise<Cluster>} */ (get("/cluster")),
    render(latest, _, isStale) {
      // A node that was up when the page last heard may be the very one that has gone.
      const members = latest.members.map((member) => (isStale ? { ...member, answering: null } : member));
      return [
        heading({ title: "Cluster", badges: latest.leader === null && badge("bad", "No leader") }),
        !isStale && figures(latest),
        panel({ title: "Members" }, memberTable(members)),
      ];
    },
  });
}

/** @param {Cluster} cluster */
function figures({ node_id, leader, term, committed, members }) {
  const voters = members.filter(({ role }) => role !== "learner");
  const answering = voters.filter((voter) => voter.answering).length;
  const majority = Math.floor(voters.length / 2) + 1;
  return tiles([
    ["Leader", leader === null ? none() : `Node ${leader}`, `this page is from node ${node_id}`],
    ["Voters up", leader === null ? none() : `${answering} of ${voters.length}`, `${majority} must be`],
    ["Term", count(term), "rises with each election"],
    ["Committed", count(committed), "entries in the log"],
  ]);
}

/** @param {ClusterMember[]} members */
function memberTable(members) {
  return table(members, {
    key: (member) => member.id,
    ifEmpty: "This node has not joined yet. Its log says what it is waiting for.",
    columns: [
      ["Node", ({ id }) => String(id)],
      ["Address", ({ address }) => (address ? name(address) : none()), "long"],
      ["Role", ({ role }) => badge(role === "leader" ? "info" : "plain", ROLES[role])],
      ["State", state],
      ["Replica", replicaBadge],
      ["Entries behind", ({ lag }) => (lag === null ? none() : amount(lag)), "number"],
      ["Actions", leadButton, "buttons"],
    ],
  });
}

/** @param {ClusterMember} member */
function state({ answering, silence_ms, problem }) {
  if (answering === null) return badge("plain", "Unknown");
  if (answering) return problem ? [badge("warn", "Cannot lead"), " ", problem] : badge("good", "Up");
  return badge("bad", silence_ms === null ? "Silent" : `Silent for ${duration(silence_ms)}`);
}

/** @param {ClusterMember} member */
function replicaBadge({ replica }) {
  return replica === null ? none() : badge(replica === "same" ? "good" : "bad", REPLICAS[replica]);
}

/** @param {ClusterMember} member */
function leadButton({ id, role, answering }) {
  const transfer = () =>
    confirmThen("Hand over to", `node ${id}`, "Clients stay connected, and see a short pause.", async () => {
      await send("POST", "/cluster/transfer-leader", { to: id });
      return `Node ${id} leads.`;
    });
  return (
    role === "follower" && answering && actionButton("Make leader", transfer, { label: `Make node ${id} the leader` })
  );
}
