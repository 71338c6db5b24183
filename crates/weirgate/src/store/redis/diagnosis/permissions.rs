//! Finding the ACL permissions that the user lacks.

use redis::{Cmd, Value, cmd};

use super::test_connection::TestConnection;
use crate::algorithm::Operation;
use crate::store::redis::error;
use crate::store::redis::resp::error_text;
use crate::store::redis::script;
use crate::store::redis::url::Topology;
use crate::store::remote::BoxError;

/// Returns the missing permissions as `ACL SETUSER` takes them. Set `includes_script` only if the
/// script was denied, since a proxy may hang up on some of the script's commands.
pub(super) async fn missing(
    connection: &mut TestConnection<'_>,
    includes_script: bool,
) -> Result<Vec<String>, BoxError> {
    let key = connection.job(Operation::Reset).targets[0].name.clone();
    let mut needed: Vec<(&str, Cmd)> = Vec::new();
    if includes_script {
        needed.extend([
            ("+eval", cmd("EVAL").arg("return 1").arg(1).arg(&key).take()),
            ("+evalsha", cmd("EVALSHA").arg(&*script::SHA1).arg(1).arg(&key).take()),
            ("+time", cmd("TIME")),
            ("+mget", cmd("MGET").arg(&key).take()),
            ("+set", cmd("SET").arg(&key).arg("").arg("PX").arg(1).take()),
            ("+del", cmd("DEL").arg(&key).take()),
        ]);
    }
    match connection.config.connector.url.topology {
        Topology::Single => {}
        Topology::Cluster => needed.push(("+asking", cmd("ASKING"))),
        Topology::Sentinel(_) => needed.push(("+role", cmd("ROLE"))),
    }
    let (permissions, commands): (Vec<&str>, Vec<Cmd>) = needed.into_iter().unzip();
    // Leave the format's version out, so that the permission covers later versions.
    let prefix = connection.config.prefix.rsplitn(3, ':').last().unwrap_or_default().to_owned();
    let mut missing = Vec::new();
    for (permission, reply) in permissions.into_iter().zip(connection.request_all(&commands).await?)
    {
        let Value::ServerError(error) = reply else { continue };
        let error = error_text(&error);
        let is_of_key = error.contains("to access");
        let permission = if is_of_key { format!("~{prefix}:*") } else { permission.into() };
        if error::is_missing_permission(&error) && !missing.contains(&permission) {
            missing.push(permission);
        }
    }
    Ok(missing)
}
